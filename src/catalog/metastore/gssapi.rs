//! A Kerberos security context, from MIT's GSSAPI library.
//!
//! The library is loaded on first use, so that only those who use Kerberos need to have it installed.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail, ensure};

const LIBRARY: &str = "libgssapi_krb5.so.2";
/// The bit of a major status which says that the login needs another token.
const CONTINUE_NEEDED: u32 = 1;
/// The bits of a major status which say that a message is a duplicate, too old to tell, out of order, or after a gap.
/// GSSAPI does not count these as failures, and leaves the decision to its caller.
const SEQUENCE_BITS: u32 = 2 | 4 | 8 | 16;
/// The bits of a major status that mean failure. The others only add information.
const ERROR_BITS: u32 = 0xffff_0000;
/// Asks for mutual authentication, replay and sequence checks, confidentiality and integrity.
const FLAGS: u32 = 2 | 4 | 8 | 16 | 32;
/// Asks for credentials that start a login, as a client does.
const INITIATE: c_int = 1;
/// The two kinds of status code that `gss_display_status` can describe.
const GSS_CODE: c_int = 1;
const MECHANISM_CODE: c_int = 2;
/// The object identifier of a name like `hive/host@REALM`.
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";

/// A pointer to a name, credentials or a context that the library owns. It is also used for arguments that are always
/// null.
type GssHandle = *mut c_void;

/// The C type `gss_buffer_desc`.
#[repr(C)]
struct GssBuffer {
    length: usize,
    bytes: *const u8,
}

/// A count and a pointer, which is the layout of both `gss_OID_desc` and `gss_key_value_set_desc`.
#[repr(C)]
struct CountedArray<T>(u32, *const T);

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The loaded library and its functions. Each takes a place for the minor status, and returns the major one.
        struct GssLibrary {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            _library: libloading::Library,
        }

        impl GssLibrary {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of RFC 2744 and MIT's `gssapi_ext.h`, and the library stays loaded.
                unsafe {
                    let library = libloading::Library::new(LIBRARY)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    gss_import_name(&GssBuffer, &CountedArray<u8>, &mut GssHandle);
    gss_acquire_cred_from(GssHandle, u32, GssHandle, c_int, &CountedArray<[*const c_char; 2]>, &mut GssHandle, GssHandle, GssHandle);
    gss_init_sec_context(GssHandle, &mut GssHandle, GssHandle, GssHandle, u32, u32, GssHandle, &GssBuffer, GssHandle, &mut GssBuffer, GssHandle, GssHandle);
    gss_wrap(GssHandle, c_int, u32, &GssBuffer, &mut c_int, &mut GssBuffer);
    gss_unwrap(GssHandle, &GssBuffer, &mut GssBuffer, &mut c_int, GssHandle);
    gss_display_status(u32, c_int, GssHandle, &mut u32, &mut GssBuffer);
    gss_release_buffer(&mut GssBuffer);
    gss_release_name(&mut GssHandle);
    gss_release_cred(&mut GssHandle);
    gss_delete_sec_context(&mut GssHandle, GssHandle);
}

/// The protection of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wrapping {
    Signed,
    /// The message is encrypted as well as signed.
    Sealed,
}

/// One Kerberos login to one service, and the keys that protect its messages.
///
/// `new` and `step` may block while they wait for the KDC.
pub(crate) struct SecurityContext {
    library: &'static GssLibrary,
    service: GssHandle,
    client: GssHandle,
    credentials: GssHandle,
    context: GssHandle,
}

// SAFETY: GSSAPI's handles may move between threads, and `&mut self` keeps two from using them at once.
unsafe impl Send for SecurityContext {}

impl SecurityContext {
    /// Prepares a login with a principal and its keytab. Without them, it uses the ticket that `kinit` has left.
    pub(crate) fn new(service: &str, login: Option<(&str, &Path)>) -> Result<Self> {
        static LOADED: OnceLock<Result<GssLibrary, libloading::Error>> = OnceLock::new();
        let library = LOADED
            .get_or_init(GssLibrary::load)
            .as_ref()
            .map_err(|error| anyhow!("Kerberos needs {LIBRARY}: {error}"))?;
        let mut this = Self {
            library,
            service: null_mut(),
            client: null_mut(),
            credentials: null_mut(),
            context: null_mut(),
        };
        this.service = library.name(service)?;
        let Some((principal, keytab)) = login else {
            return Ok(this);
        };
        this.client = library.name(principal)?;
        let keytab = CString::new(keytab.as_os_str().as_bytes())?;
        let store = [
            [c"client_keytab".as_ptr(), keytab.as_ptr()],
            [c"ccache".as_ptr(), c"MEMORY:metastore".as_ptr()],
        ];
        let store = CountedArray(store.len() as u32, store.as_ptr());
        let none = null_mut();
        // SAFETY: `this.client` is a name that the library made. The store and its strings outlive the call. Null is
        // allowed for the mechanisms and for the last two outputs.
        library.call(|minor| unsafe {
            (library.gss_acquire_cred_from)(
                minor,
                this.client,
                0,
                none,
                INITIATE,
                &store,
                &mut this.credentials,
                none,
                none,
            )
        })?;
        Ok(this)
    }

    /// Takes the server's token, empty at first. Returns the next one to send, and whether the context is complete.
    pub(crate) fn step(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool)> {
        let Self {
            library,
            service,
            credentials,
            ref mut context,
            ..
        } = *self;
        let token = GssBuffer::of(token);
        let none = null_mut();
        // SAFETY: each handle was made by the library and is not yet released, or is null, which asks for the default
        // or declines an output. The token outlives the call, which only reads it.
        let (answer, major) = library.call_with_output(|minor, out| unsafe {
            (library.gss_init_sec_context)(
                minor,
                credentials,
                context,
                service,
                none,
                FLAGS,
                0,
                none,
                &token,
                none,
                out,
                none,
                none,
            )
        })?;
        Ok((answer, major & CONTINUE_NEEDED == 0))
    }

    /// Protects a message for sending.
    pub(crate) fn wrap(&mut self, bytes: &[u8], wrapping: Wrapping) -> Result<Vec<u8>> {
        let seal = c_int::from(wrapping == Wrapping::Sealed);
        let mut was_sealed = 0;
        // SAFETY: the context is one that the library made, or null, which it refuses with an error. The input
        // outlives the call, which only reads it, and both outputs are valid places to write to.
        let (wrapped, _) = self.library.call_with_output(|minor, out| unsafe {
            (self.library.gss_wrap)(
                minor,
                self.context,
                seal,
                0,
                &GssBuffer::of(bytes),
                &mut was_sealed,
                out,
            )
        })?;
        ensure!(
            was_sealed != 0 || wrapping == Wrapping::Signed,
            "Kerberos: privacy was agreed, but the request could not be encrypted"
        );
        Ok(wrapped)
    }

    /// Verifies and decodes a message, which must be the server's next one and have at least the `required` protection.
    pub(crate) fn unwrap(&mut self, bytes: &[u8], required: Wrapping) -> Result<Vec<u8>> {
        let mut was_sealed = 0;
        // SAFETY: the context is one that the library made, or null, which it refuses with an error. The input
        // outlives the call, which only reads it. The outputs are valid places to write to, or null to decline one.
        let (message, major) = self.library.call_with_output(|minor, out| unsafe {
            (self.library.gss_unwrap)(
                minor,
                self.context,
                &GssBuffer::of(bytes),
                out,
                &mut was_sealed,
                null_mut(),
            )
        })?;
        let found = if was_sealed == 0 {
            Wrapping::Signed
        } else {
            Wrapping::Sealed
        };
        check_unwrapped(major, found, required)?;
        Ok(message)
    }
}

impl Drop for SecurityContext {
    fn drop(&mut self) {
        // SAFETY: each handle was made by the library and is released only here, or is null, which these functions
        // accept.
        unsafe {
            (self.library.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.library.gss_release_cred)(&mut 0, &mut self.credentials);
            (self.library.gss_release_name)(&mut 0, &mut self.client);
            (self.library.gss_release_name)(&mut 0, &mut self.service);
        }
    }
}

impl GssLibrary {
    fn name(&self, principal: &str) -> Result<GssHandle> {
        let kind = CountedArray(PRINCIPAL_NAME.len() as u32, PRINCIPAL_NAME.as_ptr());
        let mut name = null_mut();
        // SAFETY: both inputs outlive the call, which copies them.
        self.call(|minor| unsafe {
            (self.gss_import_name)(
                minor,
                &GssBuffer::of(principal.as_bytes()),
                &kind,
                &mut name,
            )
        })?;
        Ok(name)
    }

    /// Makes a call, and returns its major status, or an error in the library's own words.
    fn call(&self, call: impl FnOnce(*mut u32) -> u32) -> Result<u32> {
        let mut minor = 0;
        let major = call(&mut minor);
        if major & ERROR_BITS == 0 {
            return Ok(major);
        }
        // Kerberos's own code says more than GSSAPI's.
        let (code, kind) = if minor == 0 {
            (major, GSS_CODE)
        } else {
            (minor, MECHANISM_CODE)
        };
        let mut text = GssBuffer::EMPTY;
        // SAFETY: every output is a valid place to write to, and null stands for the default mechanism.
        unsafe { (self.gss_display_status)(&mut 0, code, kind, null_mut(), &mut 0, &mut text) };
        bail!(
            "Kerberos: {}",
            String::from_utf8_lossy(&self.copy_and_release(text))
        )
    }

    /// Makes a call that fills a buffer, and returns the buffer's bytes and the major status.
    fn call_with_output(
        &self,
        call: impl FnOnce(*mut u32, &mut GssBuffer) -> u32,
    ) -> Result<(Vec<u8>, u32)> {
        let mut out = GssBuffer::EMPTY;
        let major = self.call(|minor| call(minor, &mut out));
        Ok((self.copy_and_release(out), major?))
    }

    /// Copies and frees a buffer that the library has filled.
    fn copy_and_release(&self, mut buffer: GssBuffer) -> Vec<u8> {
        if buffer.bytes.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has allocated that many bytes, and they are not used after their release.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.bytes, buffer.length).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }
}

impl GssBuffer {
    const EMPTY: Self = Self {
        length: 0,
        bytes: null(),
    };

    fn of(bytes: &[u8]) -> Self {
        Self {
            length: bytes.len(),
            bytes: bytes.as_ptr(),
        }
    }
}

/// Makes the checks that `gss_unwrap` leaves to its caller, given the major status of a call that has succeeded.
fn check_unwrapped(major: u32, found: Wrapping, required: Wrapping) -> Result<()> {
    ensure!(
        major & SEQUENCE_BITS == 0,
        "Kerberos: the answer is a replay, or is out of sequence"
    );
    ensure!(
        found == Wrapping::Sealed || required == Wrapping::Signed,
        "Kerberos: privacy was agreed, but the answer is not encrypted"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Wrapping::{Sealed, Signed};
    use super::*;

    #[test]
    fn an_answer_must_be_sealed_if_privacy_was_agreed() {
        assert!(check_unwrapped(0, Signed, Sealed).is_err());
        for (found, required) in [(Sealed, Sealed), (Sealed, Signed), (Signed, Signed)] {
            check_unwrapped(0, found, required).unwrap();
        }
    }

    #[test]
    fn an_answer_out_of_sequence_is_refused() {
        // RFC 2744 gives bits 1 to 4 to a duplicate, old, unsequenced and gap token.
        for bit in 1..=4 {
            assert!(check_unwrapped(1 << bit, Sealed, Sealed).is_err());
            assert!(check_unwrapped(1 << bit, Signed, Signed).is_err());
        }
    }
}
