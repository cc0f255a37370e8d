//! Takes a call's nested arguments apart, and puts its results together.

use primfuse::{Branch, Key, Signature, Tree};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMapping, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

/// For each leaf, the object that was given.
pub type Leaves<'py> = Vec<Option<Bound<'py, PyAny>>>;

pub fn bind<'py>(
    signature: &Signature,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Leaves<'py>> {
    let parameters = signature.arguments.children();
    let refuse = |what: String| {
        let names = Vec::from_iter(parameters.iter().map(|(name, _)| name.to_string())).join(", ");
        Err(PyTypeError::new_err(format!("{what}. The program takes: {names}")))
    };
    if args.len() > parameters.len() {
        return refuse(format!("{} arguments were given", args.len()));
    }
    if args.len() > signature.positional {
        let name = &parameters[signature.positional].0;
        return refuse(format!("the argument `{name}` was exported by name, so give it by name"));
    }
    let mut given: Vec<_> =
        (0..parameters.len()).map(|number| args.as_sequence().get_item(number).ok()).collect();
    for (name, object) in kwargs.into_iter().flatten() {
        let name = Key::Name(name.extract()?);
        match parameters.iter().position(|(own, _)| *own == name).map(|found| given[found].replace(object)) {
            Some(None) => {}
            Some(Some(_)) => return refuse(format!("the argument `{name}` is given twice")),
            None => return refuse(format!("there is no argument `{name}`")),
        }
    }
    let mut leaves = Vec::with_capacity(parameters.len());
    parameters
        .iter()
        .zip(given)
        .try_for_each(|((name, tree), object)| flatten(name, tree, object, &mut leaves))?;
    Ok(leaves)
}

fn key<'py>(py: Python<'py>, key: &Key) -> PyResult<Bound<'py, PyAny>> {
    match key {
        Key::Index(index) => index.into_bound_py_any(py),
        Key::Name(name) => name.into_bound_py_any(py),
    }
}

/// A tuple and a list stand for each other. Named fields are a mapping's items or an object's attributes.
fn flatten<'py>(
    argument: &Key,
    tree: &Tree,
    object: Option<Bound<'py, PyAny>>,
    leaves: &mut Leaves<'py>,
) -> PyResult<()> {
    let (Tree::Node(_, children), Some(object)) = (tree, &object) else {
        leaves.extend(std::iter::repeat_n(object, tree.leaves()));
        return Ok(());
    };
    let differs =
        || PyValueError::new_err(format!("the argument `{argument}` is not nested as it was when exported"));
    let is_sequence = object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>();
    let is_mapping = !is_sequence && object.cast::<PyMapping>().is_ok();
    if (is_sequence || is_mapping) && object.len()? != children.len() {
        return Err(differs());
    }
    for (position, (own, child)) in children.iter().enumerate() {
        let item = match own {
            _ if is_sequence => object.get_item(position),
            _ if is_mapping => object.get_item(key(object.py(), own)?),
            _ => object.getattr(own.to_string()),
        };
        flatten(argument, child, Some(item.map_err(|_| differs())?), leaves)?;
    }
    Ok(())
}

pub fn unflatten<'py>(
    py: Python<'py>,
    tree: &Tree,
    leaves: &mut impl Iterator<Item = PyResult<Bound<'py, PyAny>>>,
) -> PyResult<Bound<'py, PyAny>> {
    let Tree::Node(branch, children) = tree else {
        return leaves.next().expect("there is an output for each leaf");
    };
    let items: Vec<_> =
        children.iter().map(|(_, child)| unflatten(py, child, leaves)).collect::<PyResult<_>>()?;
    let fields = || {
        let fields = PyDict::new(py);
        children
            .iter()
            .zip(&items)
            .try_for_each(|((own, _), item)| fields.set_item(key(py, own)?, item))
            .map(|()| fields)
    };
    let records = || py.import(intern!(py, "primfuse._records"));
    match branch {
        Branch::Tuple => PyTuple::new(py, &items).map(Bound::into_any),
        Branch::List => PyList::new(py, &items).map(Bound::into_any),
        Branch::Dict => fields().map(Bound::into_any),
        Branch::NamedTuple(class) => records()?.call_method1(intern!(py, "named_tuple"), (class, fields()?)),
        Branch::Record => records()?.call_method1(intern!(py, "Record"), (fields()?,)),
    }
}
