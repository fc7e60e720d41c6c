//! The ABI forbids a hook to unwind, but a C++ exception can still escape from one. Unwinding out
//! of a call through `extern "C"` is undefined, so the host calls through `extern "C-unwind"`.

/// A function of a plugin.
pub(super) trait MayUnwind {
    type Unwinding;

    /// The same function, as one that the caller is prepared to see unwind.
    fn may_unwind(self) -> Self::Unwinding;
}

macro_rules! may_unwind {
    ($($argument:ident),*) => {
        impl<R, $($argument),*> MayUnwind for unsafe extern "C" fn($($argument),*) -> R {
            type Unwinding = unsafe extern "C-unwind" fn($($argument),*) -> R;

            #[inline]
            fn may_unwind(self) -> Self::Unwinding {
                // SAFETY: Rust defines a call of a "C" function through a "C-unwind" pointer.
                unsafe { std::mem::transmute::<Self, Self::Unwinding>(self) }
            }
        }
    };
}

may_unwind!(A);
may_unwind!(A, B);
may_unwind!(A, B, C);
may_unwind!(A, B, C, D, E);
may_unwind!(A, B, C, D, E, F);
