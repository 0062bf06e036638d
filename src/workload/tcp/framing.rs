//! Where one message ends and the next begins.

use httparse::{EMPTY_HEADER, Header, Request, Response, Status};

use super::connection::Fault;
use crate::worker::counters::Counts;

const MAX_HEAD_BYTES: usize = 1024;
const MAX_HEADERS: usize = 16;
const HTTP_REPLY: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageFormat {
    /// Requests and replies of this many bytes, and nothing else.
    Bare(usize),
    /// Uploads with a body of this many bytes, and replies with none.
    Http(usize),
}

impl MessageFormat {
    pub fn request(self) -> Vec<u8> {
        let mut request = match self {
            Self::Bare(_) => Vec::new(),
            Self::Http(length) => {
                format!("PUT / HTTP/1.1\r\nHost: xdpbench\r\nContent-Length: {length}\r\n\r\n")
                    .into_bytes()
            }
        };
        request.extend(std::iter::repeat_with(|| fastrand::u8(..)).take(self.payload_bytes()));
        request
    }

    pub fn reply(self) -> Vec<u8> {
        match self {
            Self::Bare(_) => self.request(),
            Self::Http(_) => HTTP_REPLY.into(),
        }
    }

    pub fn payload_bytes(self) -> usize {
        let (Self::Bare(length) | Self::Http(length)) = self;
        length
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageKind {
    Request,
    Reply,
}

/// Follows one direction of a connection, however it is cut into reads.
pub struct Framer {
    pub framing: MessageFormat,
    expected: MessageKind,
    /// The part of an HTTP head that has come. It never grows past its first capacity.
    head: Vec<u8>,
    /// `None` between bodies.
    body_left: Option<u64>,
}

impl Framer {
    pub fn new(framing: MessageFormat, expected: MessageKind) -> Self {
        Self { framing, expected, head: Vec::with_capacity(MAX_HEAD_BYTES), body_left: None }
    }

    /// The payload in `input`, and the messages that end in it.
    pub fn feed(&mut self, mut input: &[u8]) -> Result<Counts, Fault> {
        let mut found = Counts::default();
        while !input.is_empty() {
            let left = match (self.body_left, self.framing) {
                (Some(left), _) => left,
                (None, MessageFormat::Bare(length)) => length as u64,
                (None, MessageFormat::Http(_)) => match self.read_head(&mut input)? {
                    Some(length) => length,
                    None => break,
                },
            };
            let taken = left.min(input.len() as u64);
            input = &input[taken as usize..];
            self.body_left = Some(left - taken).filter(|&left| left > 0);
            found.bytes += taken;
            found.transactions += u64::from(self.body_left.is_none());
        }
        Ok(found)
    }

    /// Takes a head off `input`. Once it is whole, returns the length of its body.
    fn read_head(&mut self, input: &mut &[u8]) -> Result<Option<u64>, Fault> {
        let known = self.head.len();
        self.head.extend_from_slice(&input[..input.len().min(MAX_HEAD_BYTES - known)]);
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let parsed = match self.expected {
            MessageKind::Request => Request::new(&mut headers).parse(&self.head).ok(),
            MessageKind::Reply => {
                let mut reply = Response::new(&mut headers);
                let status = reply.parse(&self.head).ok();
                status.filter(|status| status.is_partial() || reply.code == Some(200))
            }
        };
        match parsed {
            Some(Status::Complete(head_bytes)) => {
                let length = content_length(&headers).ok_or(Fault::Garbled)?;
                *input = &input[head_bytes - known..];
                self.head.clear();
                Ok(Some(length))
            }
            Some(Status::Partial) if self.head.len() < MAX_HEAD_BYTES => Ok(None),
            _ => Err(Fault::Garbled),
        }
    }
}

fn content_length(headers: &[Header<'_>]) -> Option<u64> {
    let header =
        headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"))?;
    str::from_utf8(header.value).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_do_not_depend_on_how_the_reads_fall() {
        let (bare, http) = (MessageFormat::Bare(7), MessageFormat::Http(2000));
        for (framing, expected, message, bytes) in [
            (bare, MessageKind::Request, bare.request(), 21),
            (http, MessageKind::Request, http.request(), 6000),
            (http, MessageKind::Reply, http.reply(), 0),
        ] {
            for read in [1, 2, 13, 38, 1024, 2059, 10_000] {
                let mut framer = Framer::new(framing, expected);
                let sum = message.repeat(3).chunks(read).fold((0, 0), |sum, chunk| {
                    let found = framer.feed(chunk).unwrap();
                    (sum.0 + found.bytes, sum.1 + found.transactions)
                });
                assert_eq!(sum, (bytes, 3), "{framing:?} in reads of {read}");
            }
        }
    }

    #[test]
    fn what_is_not_an_upload_or_its_acceptance_is_refused() {
        let endless = format!("PUT /{}", "a".repeat(MAX_HEAD_BYTES));
        for (expected, text) in [
            (MessageKind::Request, "\0\0\0\0"),
            (MessageKind::Request, "PUT / HTTP/1.1\r\n\r\n"),
            (MessageKind::Request, &endless),
            (MessageKind::Reply, "HTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n"),
        ] {
            let fed = Framer::new(MessageFormat::Http(1), expected).feed(text.as_bytes());
            assert_eq!(fed, Err(Fault::Garbled), "{text}");
        }
    }
}
