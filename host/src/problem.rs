//! A mistake in something that the user gave us, with where it is.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    pub help: Option<String>,
    place: Option<Box<Place>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Place {
    file: String,
    line: Option<usize>,
    /// The text of the line, and the part of it to underline.
    excerpt: Option<(String, Range<usize>)>,
}

impl Problem {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), help: None, place: None }
    }

    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    pub fn reworded(self, message: impl Display) -> Self {
        Self { message: message.to_string(), ..self }
    }

    /// Puts what was being done before the message.
    pub fn within(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    pub fn in_file(self, file: &Path) -> Self {
        self.placed(file, None, None)
    }

    pub fn at_line(self, file: &Path, line: usize) -> Self {
        self.placed(file, Some(line), None)
    }

    /// Points at bytes of `text`, or at as many of them as are on the first line.
    pub fn at_span(self, file: &Path, text: &str, span: Range<usize>) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let within = |offset: usize| line.floor_char_boundary(offset.saturating_sub(line_start));
        let excerpt = (line.to_owned(), within(start)..within(span.end));
        self.placed(file, Some(line_at(text, start)), Some(excerpt))
    }

    fn placed(
        self,
        file: &Path,
        line: Option<usize>,
        excerpt: Option<(String, Range<usize>)>,
    ) -> Self {
        let file = file.display().to_string();
        Self { place: Some(Box::new(Place { file, line, excerpt })), ..self }
    }

    /// Puts the problems of each file together and in line order, without repeats.
    pub fn sort(problems: &mut Vec<Self>) {
        let mut files = indexmap::IndexSet::<PathBuf>::new();
        problems.sort_by_cached_key(|problem| {
            let place = problem.place.as_ref()?;
            Some((files.insert_full(place.file.as_str().into()).0, place.line))
        });
        problems.dedup();
    }

    /// The long form, with the offending line, for a terminal.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.message));
        match self.place.as_deref() {
            Some(Place { file, line: Some(line), excerpt: Some((text, span)) }) => {
                let snippet = Snippet::source(text).path(file).line_start(*line);
                group =
                    group.element(snippet.annotation(AnnotationKind::Primary.span(span.clone())));
            }
            Some(Place { file, line: Some(line), .. }) => {
                group = group.element(Origin::path(file).line(*line));
            }
            Some(Place { file, .. }) => group = group.element(Origin::path(file)),
            None => {
                // Rendered together, they would have an empty gutter between them.
                let help =
                    self.help.iter().map(|it| Group::with_title(Level::HELP.primary_title(it)));
                let lines = [group].into_iter().chain(help).map(|group| renderer.render(&[group]));
                return Vec::from_iter(lines).join("\n");
            }
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        renderer.render(&[group])
    }
}

/// The short form, for a log line.
impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place.as_deref() {
            Some(Place { file, line: Some(line), .. }) => write!(f, "{file}:{line}: ")?,
            Some(Place { file, .. }) => write!(f, "{file}: ")?,
            None => {}
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

/// The number, from 1, of the line that holds a byte. LF, CRLF and a lone CR each end a line.
pub fn line_at(text: &str, offset: usize) -> usize {
    let bytes = text.as_bytes();
    let ends_line = |at: &usize| match bytes[*at] {
        b'\n' => true,
        b'\r' => bytes.get(at + 1) != Some(&b'\n'),
        _ => false,
    };
    1 + (0..offset.min(bytes.len())).filter(ends_line).count()
}

/// The help text for a name that is not among `valid`: the closest match, and the valid names.
pub fn suggest(unknown: &str, valid: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST_LISTED: usize = 16;
    let valid: Vec<String> = valid.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let unknown = unknown.to_lowercase();
    let distance = |name: &&String| strsim::osa_distance(&unknown, &name.to_lowercase());
    let Some(nearest) = valid.iter().min_by_key(distance) else {
        return "there are none to choose from".to_owned();
    };
    let is_near = 2 * distance(&nearest) <= unknown.chars().count().max(nearest.chars().count());
    match (is_near, valid.len() <= MOST_LISTED) {
        (true, true) => format!("the nearest is `{nearest}`; valid are {}", valid.join(", ")),
        (false, true) => format!("valid are {}", valid.join(", ")),
        (_, false) => format!("the nearest is `{nearest}`"),
    }
}

/// Escapes control characters, so that text from outside cannot forge a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}
