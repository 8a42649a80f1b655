//! Works out a label that says what a kernel does, and tells it from its neighbours.
//!
//! Libraries launch most work through a few templates. A template is such a wrapper if it is given
//! a lambda, or if every word of its name is about launching. The label is then the first name
//! inside it that is neither a wrapper nor data:
//!
//! ```text
//! at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>, …>
//!     becomes FillFunctor<float> (vectorized)
//! ```

use super::syntax::{self, Path, Segment};
use super::{LABEL_WIDTH, words};

/// Element types, each with the way that a label spells it.
const TYPES: [(&str, &str); 10] = [
    ("float", "float"),
    ("double", "double"),
    ("half float16", "half"),
    ("bfloat16 bf16", "bf16"),
    ("tfloat32", "tf32"),
    ("bool", "bool"),
    ("char int8", "int8"),
    ("short int16", "int16"),
    ("int int32", "int"),
    ("long int64", "int64"),
];

/// A kernel's label before it is cut to length.
pub(super) struct Described {
    /// The kernel's own function, with its namespaces.
    pub(super) function: String,
    pub(super) label: String,
}

/// What a wrapper runs.
struct Functor<'a> {
    path: &'a Path<'a>,
    /// The arguments that follow it, which may hold its operator or its tag.
    followers: &'a [Path<'a>],
    /// The wrappers around it, the innermost first.
    wrappers: Vec<&'a str>,
}

pub(super) fn describe(full: &str) -> Described {
    let rough = syntax::rough_signature(full);
    let signature = rough.as_deref().unwrap_or(full);
    let kernel = syntax::parse(signature);
    let is_signature =
        signature.contains(['<', '(']) || signature.contains("::") && !signature.contains(' ');
    if !is_signature || kernel.segments.is_empty() {
        return Described {
            function: full.to_owned(),
            label: full.to_owned(),
        };
    }
    let names: Vec<_> = kernel.segments.iter().map(|segment| segment.name).collect();
    let label = match find_lambda(&kernel).or_else(|| find_functor(&kernel)) {
        Some(functor) => functor.label(),
        None => own_label(&kernel, signature),
    };
    Described {
        function: names.join("::"),
        label,
    }
}

/// The label of a kernel that is no wrapper.
fn own_label(kernel: &Path<'_>, signature: &str) -> String {
    let namespaces = kernel.segments[..kernel.segments.len() - 1]
        .iter()
        .map(|segment| segment.name);
    let mut names: Vec<_> = namespaces
        .filter(|name| !words::is_filler_namespace(name))
        .collect();
    names.push(kernel.name());
    let name = names.join("::");
    let operator = kernel
        .arguments()
        .find(|argument| !is_data(argument) && is_descriptive(argument));
    let label = with_details(
        &name,
        operator.map(name_of).or_else(|| leading_enum(signature)),
        kernel,
    );
    // An operator that is no functor is left out if it would make the label too long.
    let is_needed =
        operator.is_some_and(|operator| operator.is_address || words::is_callable(operator.name()));
    if is_needed || label.len() <= LABEL_WIDTH {
        label
    } else {
        with_details(&name, None, kernel)
    }
}

/// `ggml_type 8`, if the first argument is `(ggml_type)8`. There it is most often the format of the
/// data.
fn leading_enum(signature: &str) -> Option<String> {
    let (kind, rest) = signature
        .split_once('<')?
        .1
        .strip_prefix('(')?
        .split_once(')')?;
    let kind = kind.rsplit("::").next()?;
    let value = rest.split([',', '>']).next()?.parse::<i64>().ok()?;
    kind.to_lowercase()
        .contains("type")
        .then(|| format!("{kind} {value}"))
}

/// The innermost lambda among a template's arguments.
fn find_lambda<'a>(template: &'a Path<'a>) -> Option<Functor<'a>> {
    let mut functor = template
        .arguments()
        .filter(|argument| !is_data(argument))
        .find_map(lambda_in)?;
    functor.wrappers.push(owner(template).name);
    Some(functor)
}

/// The innermost lambda within one argument, which may be the argument itself.
fn lambda_in<'a>(argument: &'a Path<'a>) -> Option<Functor<'a>> {
    if let Some(inner) = find_lambda(argument) {
        return Some(inner);
    }
    if !argument.is_lambda() {
        return None;
    }
    Some(find_functor(argument).unwrap_or(Functor {
        path: argument,
        followers: &[],
        wrappers: Vec::new(),
    }))
}

/// The first descriptive argument of a template whose own name says nothing.
fn find_functor<'a>(template: &'a Path<'a>) -> Option<Functor<'a>> {
    let wrapper = owner(template);
    if !words::is_generic(wrapper.name) {
        return None;
    }
    let arguments = template
        .segments
        .iter()
        .map(|segment| &segment.arguments[..])
        .rfind(|list| !list.is_empty())?;
    let mut functor = arguments
        .iter()
        .enumerate()
        .find_map(|(index, argument)| functor_in(argument, &arguments[index + 1..]))?;
    // An earlier argument may be the loop that calls it.
    let earlier = arguments
        .iter()
        .take_while(|argument| !std::ptr::eq(*argument, functor.path));
    if let Some(caller) = earlier
        .map(Path::name)
        .find(|name| words::is_callable(name) && words::is_generic(name))
        && !functor.wrappers.contains(&caller)
    {
        functor.wrappers.push(caller);
    }
    functor.wrappers.push(wrapper.name);
    Some(functor)
}

/// The functor that one argument is or wraps. `followers` are the arguments after it.
fn functor_in<'a>(argument: &'a Path<'a>, followers: &'a [Path<'a>]) -> Option<Functor<'a>> {
    if is_data(argument) {
        return None;
    }
    if let Some(mut inner) = find_functor(argument) {
        if inner
            .followers
            .iter()
            .all(|follower| operator_in(follower).is_none())
        {
            inner.followers = followers;
        }
        return Some(inner);
    }
    is_descriptive(argument).then(|| Functor {
        path: argument,
        followers,
        wrappers: Vec::new(),
    })
}

impl Functor<'_> {
    fn label(&self) -> String {
        let operator = self
            .followers
            .iter()
            .find_map(operator_in)
            .filter(|name| *name != name_of(self.path));
        let label = with_details(&name_of(self.path), operator, self.path);
        let mut run_modes = Vec::new();
        for wrapper in self.wrappers.iter().rev() {
            let descriptive = words::split(wrapper)
                .into_iter()
                .filter(|word| !words::is_filler(word));
            let descriptive: Vec<_> = descriptive.map(str::to_lowercase).collect();
            if !descriptive.iter().all(|word| run_modes.contains(word)) {
                run_modes.extend(descriptive);
            }
        }
        if run_modes.is_empty() {
            label
        } else {
            format!("{label} ({})", run_modes.join(" "))
        }
    }
}

/// The segment that a path is known by. For a lambda it is the function around it.
fn owner<'a>(path: &'a Path<'a>) -> &'a Segment<'a> {
    static NONE: Segment<'_> = Segment {
        name: "",
        arguments: Vec::new(),
        parameters: Vec::new(),
        lambda: None,
    };
    let is_named = |segment: &&Segment<'_>| segment.lambda.is_none() && segment.name != "operator";
    path.segments.iter().rfind(is_named).unwrap_or(&NONE)
}

/// The name of a functor. A lambda has that of its function, and its number from the second on.
fn name_of(path: &Path<'_>) -> String {
    let own = owner(path).name;
    let scope = path
        .segments
        .iter()
        .map(|segment| segment.name)
        .take_while(|name| !std::ptr::eq(*name, own));
    let is_method = |class: &&str| path.is_lambda() && class.starts_with(char::is_uppercase);
    let scope = scope.last().filter(|scope| {
        words::is_generic(own) && !words::is_filler_namespace(scope) || is_method(scope)
    });
    let name = match scope {
        Some(scope) if !scope.ends_with("_NS") => {
            format!("{}::{own}", scope.trim_start_matches('_'))
        }
        _ if own.is_empty() => "lambda".to_owned(),
        _ => own.to_owned(),
    };
    match path.segments.last().and_then(|segment| segment.lambda) {
        Some(number) if number > 1 || name == "main" => format!("{name}#{number}"),
        _ => name,
    }
}

/// Whether a type is a number, an element type, a container or a setting.
fn is_data(path: &Path<'_>) -> bool {
    if path.is_lambda() || path.is_address {
        return false;
    }
    let name = path.name();
    path.is_pointer
        || name.starts_with(|c: char| c.is_ascii_digit())
        || ["", "true", "false", "void", "unsigned"].contains(&name)
        || element_type(path).is_some()
        || path
            .segments
            .iter()
            .any(|segment| words::is_data(segment.name))
}

/// Whether a functor's name, or else its namespace's, says what it does.
fn is_descriptive(path: &Path<'_>) -> bool {
    let scope = path
        .segments
        .iter()
        .rev()
        .nth(1)
        .map_or("", |segment| segment.name);
    let is_architecture = ["gfx", "Sm"].iter().any(|prefix| {
        path.name()
            .strip_prefix(prefix)
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    });
    let has_descriptive_scope =
        words::is_callable(path.name()) && !words::is_filler_namespace(scope);
    !is_architecture && (!words::is_generic(path.name()) || has_descriptive_scope)
}

/// The operator that follows a functor, or the tag in the policy that follows it.
fn operator_in(follower: &Path<'_>) -> Option<String> {
    if !is_data(follower) {
        return is_descriptive(follower).then(|| name_of(follower));
    }
    if !follower.name().ends_with("Policy") {
        return None;
    }
    let library = follower.segments[0].name;
    let is_tag = |argument: &&Path<'_>| argument.segments[0].name != library && !is_data(argument);
    follower
        .arguments()
        .find(is_tag)
        .map(|tag| tag.name().to_owned())
}

/// `name<operator, element type, tile>`, with those that are there.
fn with_details(name: &str, operator: Option<String>, path: &Path<'_>) -> String {
    let parameters = path
        .segments
        .last()
        .filter(|_| path.is_lambda())
        .map_or(&[][..], |lambda| &lambda.parameters);
    let types: Vec<_> = path.arguments().chain(parameters).collect();
    // An integer is more often an index than the data.
    let is_real = |name: &String| !name.contains("int") && name != "bool";
    let element = search(&types, &|path| element_type(path).filter(is_real)).or_else(|| {
        let own = types.iter().find_map(|path| element_type(path));
        own.filter(|own| {
            !path.is_lambda()
                || own != "int" && own != "int64"
                || path.segments.iter().any(is_dispatch)
        })
    });
    let arguments: Vec<_> = path.arguments().collect();
    // Lambdas with different parameters can have the same number, so a loop over a grid is told
    // apart by its dimensions.
    let is_index =
        |parameter: &Path<'_>| element_type(parameter).is_some_and(|name| name.contains("int"));
    let is_grid = parameters.len() > 1 && parameters.iter().all(is_index) && element.is_none();
    let shape = if is_grid {
        Some(format!("{}D", parameters.len()))
    } else {
        search(&arguments, &tile)
    };
    let details: Vec<_> = [operator, element, shape].into_iter().flatten().collect();
    if details.is_empty() {
        name.to_owned()
    } else {
        format!("{name}<{}>", details.join(", "))
    }
}

/// Whether it is a lambda without parameters, as those are that choose an element type.
fn is_dispatch(segment: &Segment<'_>) -> bool {
    segment.lambda.is_some() && segment.parameters.is_empty()
}

/// The first result of `find`, in a depth-first search of the paths and their arguments.
fn search(paths: &[&Path<'_>], find: &dyn Fn(&Path<'_>) -> Option<String>) -> Option<String> {
    paths
        .iter()
        .find_map(|path| find(path).or_else(|| search(&path.arguments().collect::<Vec<_>>(), find)))
}

fn element_type(path: &Path<'_>) -> Option<String> {
    let name = path.name().to_ascii_lowercase();
    let name = name
        .trim_start_matches('_')
        .trim_start_matches("nv_")
        .trim_start_matches("hip_")
        .trim_end_matches("_t");
    if name == "complex" {
        return Some(format!(
            "complex {}",
            path.arguments().find_map(element_type)?
        ));
    }
    if let Some(format) = ["float8_", "float_", "fp8_"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
    {
        return format.starts_with('e').then(|| format.to_owned());
    }
    // A short vector, such as `float4`, counts as its elements.
    let is_it = |known: &str| matches!(name.strip_prefix(known), Some("" | "2" | "3" | "4"));
    let (_, spelling) = TYPES
        .iter()
        .find(|(names, _)| names.split(' ').any(is_it))?;
    Some(if path.is_unsigned {
        format!("u{spelling}")
    } else {
        (*spelling).to_owned()
    })
}

/// `128x64x32`, from a type that is three sizes and nothing else.
fn tile(path: &Path<'_>) -> Option<String> {
    match path
        .arguments()
        .map(tile_size)
        .collect::<Option<Vec<_>>>()?[..]
    {
        [m, n, k] => Some(format!("{m}x{n}x{k}")),
        _ => None,
    }
}

/// One side of a tile, written as `128` or as `Int<128>`.
fn tile_size(argument: &Path<'_>) -> Option<u32> {
    let number = argument.arguments().next().unwrap_or(argument).name();
    let size: u32 = number.trim_end_matches(['u', 'l']).parse().ok()?;
    (size >= 8).then_some(size)
}
