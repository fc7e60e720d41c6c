//! Reading text: a file however it was saved, or a message.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::Deserialize;

use crate::problem::{Problem, line_at};

/// Gives UTF-8, from that or what a byte order mark names, from a file that is gzipped if it ends in
/// `.gz`.
pub fn decoded(path: &Path, file: File) -> impl Read + use<> {
    let bytes: Box<dyn Read> =
        match path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz")) {
            true => Box::new(MultiGzDecoder::new(file)),
            false => Box::new(file),
        };
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a whole file, as [`decoded`] gives it.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<String, Problem> {
    String::from_utf8(read_decoded(path, limit_mib)?).map_err(|error| {
        let valid = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        Problem::new("the text is not UTF-8")
            .at_line(path, line_at(&valid, valid.len()))
            .help("save it as UTF-8; if it is gzipped, end its name in .gz")
    })
}

/// The bytes that [`decoded`] gives, which have not been checked to be UTF-8.
pub fn read_decoded(path: &Path, limit_mib: u64) -> Result<Vec<u8>, Problem> {
    let limit = limit_mib << 20;
    let too_large =
        || Problem::new(format!("the text is over the limit of {limit_mib} MiB")).in_file(path);
    let unreadable =
        |error: io::Error| Problem::new(format!("cannot read it: {error}")).in_file(path);

    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    if size > limit {
        return Err(too_large());
    }
    let decoder = decoded(path, file);
    let mut text = Vec::with_capacity(size as usize + 1);
    if decoder.take(limit + 1).read_to_end(&mut text).map_err(unreadable)? as u64 > limit {
        return Err(too_large());
    }
    Ok(text)
}

/// Reads JSON from bytes. Going by way of text means that each type's reader is compiled only once.
pub fn from_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(bytes).map_err(serde::de::Error::custom)?)
}
