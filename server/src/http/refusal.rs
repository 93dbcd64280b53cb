//! The reasons for which a message cannot be read.

/// Why a message cannot be read. The connection cannot be used after one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed(&'static str),
    TargetTooLong,
    HeadTooLarge,
    TooManyFields,
    BodyTooLarge(u64),
    Unsupported(u16, &'static str),
}

impl Refusal {
    pub fn status(self) -> u16 {
        match self {
            Self::Malformed(_) => 400,
            Self::BodyTooLarge(_) => 413,
            Self::TargetTooLong => 414,
            Self::HeadTooLarge | Self::TooManyFields => 431,
            Self::Unsupported(status, _) => status,
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Malformed(why) | Self::Unsupported(_, why) => f.write_str(why),
            Self::TargetTooLong => f.write_str("the request's target is too long"),
            Self::HeadTooLarge => f.write_str("the header fields are too large"),
            Self::TooManyFields => f.write_str("there are too many header fields"),
            Self::BodyTooLarge(limit) => write!(f, "the body is larger than {limit} bytes"),
        }
    }
}

impl std::error::Error for Refusal {}
