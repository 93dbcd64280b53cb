//! Enums whose variants have names.

/// Declares an enum whose variants have names in metrics and logs.
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            pub(crate) const NAMES: [&str; [$($text),*].len()] = [$($text),*];

            /// The name used in metrics and logs.
            #[allow(dead_code, reason = "some of these enums only index counters")]
            $vis fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    };
}
