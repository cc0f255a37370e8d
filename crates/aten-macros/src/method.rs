//! The typed method with which Rust callers add a call of an operator to a graph.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{FnArg, GenericArgument, Pat, PathArguments, ReturnType, Signature, Type};

/// It has the function's name if that is the operator's, and otherwise the overload's too. There is none for
/// PyTorch's private operators, backwards and Python's arithmetic.
pub fn method(names: &[String], function: &Signature) -> Option<TokenStream> {
    let is_public = |name: &&String| !name.starts_with("aten._") && !name.contains("backward");
    let name = names.iter().filter(|name| name.starts_with("aten.")).find(is_public)?;
    let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
    for input in &function.inputs {
        let FnArg::Typed(parameter) = input else { return None };
        let Pat::Ident(pattern) = &*parameter.pat else { return None };
        let own = format_ident!("r#{}", pattern.ident.unraw().to_string().trim_matches('_').to_lowercase());
        match head(&parameter.ty).0.as_str() {
            "Generator" => arguments.push(quote!(crate::Argument::None)),
            "Options" => {
                parameters.push(quote!(dtype: Option<primfuse_ir::DType>));
                arguments.push(quote!(
                    dtype.into(),
                    crate::Argument::None,
                    crate::Argument::None,
                    crate::Argument::None
                ));
            }
            kind => {
                let is_operand = matches!(kind, "Tensor" | "Scalar" | "Size");
                let ty = if is_operand { quote!(impl crate::Operand) } else { plain(&parameter.ty) };
                parameters.push(quote!(#own: #ty));
                arguments.push(quote!(#own.into()));
            }
        }
    }
    let call = quote!(self.call(#name, [#(#arguments),*]));
    let returned = if let ReturnType::Type(_, ty) = &function.output { Some(success(ty)) } else { None };
    let (result, body) = match returned {
        Some(Type::Array(array)) => {
            let length = &array.len;
            (quote!([crate::Node; #length]), quote!(self.unpack(#call)))
        }
        _ => (quote!(crate::Node), call),
    };
    let (packet, overload) = name.strip_prefix("aten.")?.split_once('.')?;
    let own = function.ident.unraw().to_string();
    let ident = if overload == "default" || own == packet { own } else { format!("{packet}_{overload}") };
    let (ident, doc) = (format_ident!("r#{}", ident.to_lowercase()), format!("Calls `{name}`."));
    Some(quote! {
        impl crate::Aten {
            #[doc = #doc]
            #[track_caller]
            #[inline]
            #[allow(clippy::too_many_arguments, reason = "the signature is PyTorch's")]
            pub fn #ident(&self, #(#parameters),*) -> #result {
                #body
            }
        }
    })
}

/// The name of a type, and what it holds. An array is called `Vec`.
fn head(ty: &Type) -> (String, Option<&Type>) {
    match ty {
        Type::Group(group) => head(&group.elem),
        Type::Array(array) => ("Vec".into(), Some(&array.elem)),
        Type::Path(path) => path.path.segments.last().map_or((String::new(), None), |last| {
            let PathArguments::AngleBracketed(generics) = &last.arguments else {
                return (last.ident.to_string(), None);
            };
            let Some(GenericArgument::Type(inner)) = generics.args.first() else {
                return (String::new(), None);
            };
            (last.ident.to_string(), Some(inner))
        }),
        _ => (String::new(), None),
    }
}

fn success(ty: &Type) -> &Type {
    match (ty, head(ty)) {
        (Type::Group(group), _) => success(&group.elem),
        (_, (name, Some(inner))) if name == "Result" => success(inner),
        _ => ty,
    }
}

/// The type that a caller gives in the place of the operator's own.
fn plain(ty: &Type) -> TokenStream {
    let (name, inner) = head(ty);
    let inner = inner.map(plain);
    match name.as_str() {
        "Option" => quote!(Option<#inner>),
        "Vec" => quote!(&[#inner]),
        "Tensor" => quote!(crate::Node),
        "Scalar" | "Item" => quote!(f64),
        "String" | "MemoryFormat" => quote!(&str),
        "DType" => quote!(primfuse_ir::DType),
        "bool" => quote!(bool),
        _ => quote!(i64),
    }
}
