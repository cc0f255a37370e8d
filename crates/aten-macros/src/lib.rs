//! `#[aten(...)]` enters a function in the operator table of `primfuse-aten`, and only works in that crate.

mod method;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, FnArg, Ident, ItemFn, LitStr, Pat, PatType, Result, Token, parse_macro_input};

/// Declares an operator. `docs/adding-an-operator.md` describes the settings.
#[proc_macro_attribute]
pub fn aten(settings: proc_macro::TokenStream, function: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let settings = parse_macro_input!(settings with Punctuated::<Setting, Token![,]>::parse_terminated);
    let function = parse_macro_input!(function as ItemFn);
    expand(settings, function).unwrap_or_else(Error::into_compile_error).into()
}

enum Setting {
    Name(String),
    Pointwise(Ident),
    Promote(Ident),
    Aliases,
}

impl Parse for Setting {
    fn parse(input: ParseStream) -> Result<Self> {
        if let Some(name) = input.parse::<Option<LitStr>>()? {
            return Ok(Self::Name(name.value()));
        }
        let word = Ident::parse_any(input)?;
        if input.parse::<Option<Token![.]>>()?.is_some() {
            return Ok(Self::Name(format!("aten.{word}.{}", Ident::parse_any(input)?)));
        }
        match (word.to_string().as_str(), input.parse::<Option<Token![=]>>()?.is_some()) {
            ("pointwise", true) => input.parse().map(Self::Pointwise),
            ("promote", true) => input.parse().map(Self::Promote),
            (_, true) => Err(Error::new(word.span(), "expected `pointwise` or `promote`")),
            ("aliases", false) => Ok(Self::Aliases),
            (name, false) => Ok(Self::Name(format!("aten.{name}.default"))),
        }
    }
}

fn expand(settings: impl IntoIterator<Item = Setting>, mut function: ItemFn) -> Result<TokenStream> {
    let (mut names, mut form, mut promotion) = (Vec::new(), quote!(General), quote!(None));
    for setting in settings {
        match setting {
            Setting::Name(name) => names.push(name),
            Setting::Aliases => form = quote!(Aliasing),
            Setting::Promote(rule) => promotion = quote!(Some(crate::promotion::Promotion::#rule)),
            Setting::Pointwise(rule) => {
                (form, promotion) = (quote!(Pointwise), quote!(Some(crate::promotion::Promotion::#rule)));
            }
        }
    }
    let ident = function.sig.ident.clone();
    if names.is_empty() {
        names.push(format!("aten.{ident}.default"));
    }
    let declarations = function.sig.inputs.iter_mut().map(|input| match input {
        FnArg::Typed(parameter) => declaration(parameter),
        FnArg::Receiver(receiver) => Err(Error::new_spanned(receiver, "call this parameter `x`")),
    });
    let declarations = declarations.collect::<Result<Vec<_>>>()?;
    let method = method::method(&names, &function.sig);
    let arguments = declarations.iter().map(|_| quote!(crate::signature::FromArguments::next(arguments)?));
    Ok(quote! {
        #[allow(clippy::too_many_arguments, reason = "the signature is PyTorch's")]
        #function

        #method

        inventory::submit! {
            crate::operator::Operator {
                names: &[#(#names),*],
                form: crate::operator::Form::#form,
                promotion: #promotion,
                declare: |parameters| { #(#declarations;)* },
                run: |arguments| crate::item::IntoItem::into_item(#ident(#(#arguments),*)),
            }
        }
    })
}

/// Takes the attributes off a parameter, and gives the code that declares it.
fn declaration(parameter: &mut PatType) -> Result<TokenStream> {
    let Pat::Ident(pattern) = &*parameter.pat else {
        return Err(Error::new_spanned(&parameter.pat, "expected the name in PyTorch's schema"));
    };
    let ident = pattern.ident.to_string();
    let name = match ident.trim_start_matches('_') {
        "x" => "self",
        name => name.trim_start_matches("r#"),
    };
    let (mut default, mut role) = (quote!(None), quote!(Promoted));
    for attribute in std::mem::take(&mut parameter.attrs) {
        match attribute.path().require_ident()?.to_string().as_str() {
            "default" => {
                let value: Expr = attribute.parse_args()?;
                default = quote!(Some(crate::Argument::from(#value)));
            }
            "unrounded" => role = quote!(Unrounded),
            "unpromoted" => role = quote!(Unpromoted),
            _ => {
                return Err(Error::new_spanned(attribute, "expected `default`, `unrounded` or `unpromoted`"));
            }
        }
    }
    let ty = &parameter.ty;
    Ok(quote! {
        <#ty as crate::signature::FromArguments>::declare(parameters, #name, #default, crate::signature::Role::#role)
    })
}
