//! A macro for enums whose variants have names in job and cluster files.

/// Declares an enum from rows of `Variant = "name"`, with a list `ALL` of the names and values in
/// the form that [`choice`](crate::fields::choice) takes, and a method `key` that gives the name.
macro_rules! named_enum {
    (
        $(#[$enum_attribute:meta])*
        pub enum $type:ident {
            $($(#[$attribute:meta])* $variant:ident = $name:literal,)*
        }
    ) => {
        $(#[$enum_attribute])*
        pub enum $type {
            $($(#[$attribute])* $variant,)*
        }

        impl $type {
            /// Every value, with its name in job and cluster files.
            pub const ALL: [(&str, Self); [$($name),*].len()] = [$(($name, Self::$variant)),*];

            /// Returns the value's name in job and cluster files.
            pub fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

pub(crate) use named_enum;
