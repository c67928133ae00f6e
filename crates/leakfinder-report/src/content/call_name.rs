//! Names a call as its source does.
//!
//! Every module's function is called `forward`, and line tables do not say of which type. The line
//! that calls it does: `self.attn.forward(&x)`.

/// The name of the call that begins at `column` of `line`, which counts from 1.
pub(super) fn call_name(line: &str, column: u32) -> Option<&str> {
    let (start, _) = line.char_indices().nth(column.checked_sub(1)? as usize)?;
    let (before, call) = line.split_at(start);
    let (path, arguments) = call.split_once('(')?;
    if path.is_empty() || !path.chars().all(|character| is_in_name(character) || character == ':') {
        return None;
    }
    let module = match path {
        "forward" | "forward_t" => before.strip_suffix('.').and_then(last_name),
        "apply" | "apply_t" => arguments.split([',', ')']).next().and_then(last_name),
        _ => None,
    };
    // Of a long path, the type and the function say all.
    let start = path.rmatch_indices("::").nth(1).map_or(0, |(at, _)| at + 2);
    Some(module.unwrap_or(&path[start..]))
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The field or variable with which an expression ends, past an index: `blocks` of `self.blocks[i]`.
fn last_name(expression: &str) -> Option<&str> {
    let expression = match expression.strip_suffix(']') {
        Some(indexed) => indexed.rsplit_once('[')?.0,
        None => expression,
    };
    expression
        .rsplit(|character| !is_in_name(character))
        .next()
        .filter(|name| !["", "self"].contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name<'a>(line: &'a str, call: &str) -> Option<&'a str> {
        call_name(line, line.find(call)? as u32 + 1)
    }

    #[test]
    fn a_module_is_named_by_its_field() {
        assert_eq!(name("let x = (self.attn.forward(&x)? + residual)?;", "forward"), Some("attn"));
        assert_eq!(name("x = self.blocks[i].forward(&x)?;", "forward"), Some("blocks"));
        assert_eq!(name("xs.apply(&self.norm)?.apply(&self.mlp)", "apply"), Some("norm"));
    }

    #[test]
    fn any_other_call_is_named_by_its_function() {
        assert_eq!(
            name("let model = Llama::load(weights, &config)?;", "Llama"),
            Some("Llama::load")
        );
        assert_eq!(name("    .forward(&x)?", "forward"), Some("forward"));
        assert_eq!(name("let y = (a + b)?.relu()?;", "(a"), None);
    }
}
