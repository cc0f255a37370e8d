//! The finished text.

use std::borrow::Cow;
use std::fmt;

/// A resource starts with its alignment. With more than 8, upstream's tools may refuse its bytecode.
const ALIGNMENT: &str = "08000000";
const BYTES_AT_ONCE: usize = 1 << 16;

/// An MLIR file with one function, `@main`. Print it, or call `to_string`.
#[derive(Default)]
pub struct Module<'a> {
    pub(crate) locations: Vec<String>,
    pub(crate) arguments: Vec<String>,
    /// Their types and what they are.
    pub(crate) results: Vec<(String, String)>,
    pub(crate) body: String,
    pub(crate) resources: Vec<(String, Cow<'a, [u8]>)>,
}

impl fmt::Display for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |number: usize, count: usize| if number + 1 < count { "," } else { "" };
        writeln!(f, "func.func @main(")?;
        for (number, argument) in self.arguments.iter().enumerate() {
            writeln!(f, "    {argument}{}", comma(number, self.arguments.len()))?;
        }
        writeln!(f, ") -> (")?;
        for (number, (ty, name)) in self.results.iter().enumerate() {
            writeln!(f, "    {ty}{} // {name}", comma(number, self.results.len()))?;
        }
        writeln!(f, ") {{\n{}}}", self.body)?;
        for (number, location) in self.locations.iter().enumerate() {
            writeln!(f, "#loc{number} = loc({location})")?;
        }
        if self.resources.is_empty() {
            return Ok(());
        }
        writeln!(f, "{{-#\n  dialect_resources: {{\n    builtin: {{")?;
        for (number, (key, bytes)) in self.resources.iter().enumerate() {
            write!(f, "      {key}: \"0x{ALIGNMENT}")?;
            bytes.chunks(BYTES_AT_ONCE).try_for_each(|chunk| f.write_str(&const_hex::encode(chunk)))?;
            writeln!(f, "\"{}", comma(number, self.resources.len()))?;
        }
        writeln!(f, "    }}\n  }}\n#-}}")
    }
}

impl fmt::Debug for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("arguments", &self.arguments).finish_non_exhaustive()
    }
}
