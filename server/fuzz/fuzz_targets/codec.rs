//! No input makes the codec panic, and no split of it changes the requests that are found.

#![no_main]

#[macro_use]
#[path = "../../src/named_enum.rs"]
mod named_enum;
#[expect(dead_code, unused_imports, reason = "only decoding is fuzzed")]
#[path = "../../src/proto/h1/codec/mod.rs"]
mod codec;
#[expect(dead_code, unused_imports, reason = "only decoding is fuzzed")]
#[path = "../../src/http/mod.rs"]
mod http;

use crate::http::{Method, Refusal};
use codec::{BodyDecoder, HeadDecoder, with_field_space};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&piece, input)) = data.split_first() else { return };
    let whole = requests(input, usize::MAX);
    assert_eq!(whole, requests(input, usize::from(piece % 16) + 1));
    let _ = with_field_space(8, |space| {
        HeadDecoder::default().decode_response(input, space, 300, Method::Get).map(drop)
    });
});

/// The complete requests in `input`, when it comes in pieces of this size.
fn requests(input: &[u8], piece: usize) -> Vec<(String, Vec<u8>)> {
    let (mut reader, mut kept) = (Reader::default(), Vec::new());
    for piece in input.chunks(piece) {
        kept.extend_from_slice(piece);
        let mut rest = &kept[..];
        if reader.read(&mut rest).is_err() {
            break;
        }
        kept = rest.to_vec();
    }
    reader.complete
}

#[derive(Default)]
struct Reader {
    heads: HeadDecoder,
    current: Option<(String, BodyDecoder, Vec<u8>)>,
    complete: Vec<(String, Vec<u8>)>,
}

impl Reader {
    fn read(&mut self, input: &mut &[u8]) -> Result<(), Refusal> {
        loop {
            if let Some((_, decoder, body)) = &mut self.current {
                decoder.decode(input, body)?;
                let Some((head, _, body)) = self.current.take_if(|(_, it, _)| it.is_done()) else {
                    return Ok(());
                };
                self.complete.push((head, body));
            }
            self.heads.skip_empty_lines(input);
            let bytes = *input;
            self.current = with_field_space(8, |space| {
                Ok(self.heads.decode(bytes, space, 300)?.map(|head| {
                    *input = &bytes[head.length..];
                    let framing = head.framing();
                    let head = head.request;
                    let (target, text) = (head.target, head.target_text);
                    let parts = (target.authority(text), target.path(text), target.query(text));
                    let summary = format!("{} {parts:?} {:?}", head.method_name, head.fields);
                    (summary, BodyDecoder::new(framing, 1000), Vec::new())
                }))
            })?;
            if self.current.is_none() {
                return Ok(());
            }
        }
    }
}
