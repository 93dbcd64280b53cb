//! `Debug` for handles, whose insides are callbacks and shared state that say nothing to a reader.

/// Implements `Debug` as the type's name alone.
macro_rules! opaque_debug {
    ($name:ident $(<$parameter:tt>)?) => {
        impl$(<$parameter>)? std::fmt::Debug for $name$(<$parameter>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
