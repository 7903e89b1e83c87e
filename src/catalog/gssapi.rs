//! A Kerberos security context, from MIT's GSSAPI library. It is loaded on first use, so only those who use it need it.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};

const LIBRARY: &str = "libgssapi_krb5.so.2";
const CONTINUE_NEEDED: u32 = 1;
const ERROR_BITS: u32 = 0xffff_0000;
/// Mutual authentication, replay and sequence checks, confidentiality and integrity.
const FLAGS: u32 = 2 | 4 | 8 | 16 | 32;
const INITIATE: c_int = 1;
/// The object identifier of a name like `hive/host@REALM`.
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";

type Handle = *mut c_void;

#[repr(C)]
struct Buffer(usize, *const u8);

/// An object identifier, or a set of settings.
#[repr(C)]
struct Counted<T>(u32, *const T);

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        struct Api {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            _library: libloading::Library,
        }

        impl Api {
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
    gss_import_name(&Buffer, &Counted<u8>, &mut Handle);
    gss_acquire_cred_from(Handle, u32, Handle, c_int, &Counted<[*const c_char; 2]>, &mut Handle, Handle, Handle);
    gss_init_sec_context(Handle, &mut Handle, Handle, Handle, u32, u32, Handle, &Buffer, Handle, &mut Buffer, Handle, Handle);
    gss_wrap(Handle, c_int, u32, &Buffer, Handle, &mut Buffer);
    gss_unwrap(Handle, &Buffer, &mut Buffer, Handle, Handle);
    gss_display_status(u32, c_int, Handle, &mut u32, &mut Buffer);
    gss_release_buffer(&mut Buffer);
    gss_release_name(&mut Handle);
    gss_release_cred(&mut Handle);
    gss_delete_sec_context(&mut Handle, Handle);
}

/// `new` and `step` may wait for the KDC.
pub struct Context {
    api: &'static Api,
    service: Handle,
    client: Handle,
    credentials: Handle,
    context: Handle,
}

// SAFETY: GSSAPI's handles may move between threads, and `&mut self` keeps two from using them at once.
unsafe impl Send for Context {}

impl Context {
    /// Without a principal and its keytab, it takes the ticket that `kinit` has left.
    pub fn new(service: &str, login: Option<(&str, &Path)>) -> Result<Self> {
        static API: OnceLock<Result<Api, libloading::Error>> = OnceLock::new();
        let api = API
            .get_or_init(Api::load)
            .as_ref()
            .map_err(|error| anyhow!("Kerberos needs {LIBRARY}: {error}"))?;
        let mut this = Self {
            api,
            service: null_mut(),
            client: null_mut(),
            credentials: null_mut(),
            context: null_mut(),
        };
        this.service = api.name(service)?;
        let Some((principal, keytab)) = login else {
            return Ok(this);
        };
        this.client = api.name(principal)?;
        let keytab = CString::new(keytab.as_os_str().as_bytes())?;
        let store = [
            [c"client_keytab".as_ptr(), keytab.as_ptr()],
            [c"ccache".as_ptr(), c"MEMORY:metastore".as_ptr()],
        ];
        let (store, none) = (Counted(2, store.as_ptr()), null_mut());
        // SAFETY: the store outlives the call, and null is allowed for the mechanisms and the last two outputs.
        api.call(|minor| unsafe {
            (api.gss_acquire_cred_from)(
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
    pub fn step(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool)> {
        let Self {
            api,
            service,
            credentials,
            ref mut context,
            ..
        } = *self;
        let (token, none) = (Buffer::of(token), null_mut());
        // SAFETY: the handles are ours or null, and null asks for the default or declines an output.
        let (answer, major) = api.output(|minor, out| unsafe {
            (api.gss_init_sec_context)(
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

    pub fn wrap(&mut self, bytes: &[u8], encrypt: bool) -> Result<Vec<u8>> {
        // SAFETY: the library checks the context, and the input outlives the call.
        let wrap = |minor, out: &mut _| unsafe {
            (self.api.gss_wrap)(
                minor,
                self.context,
                encrypt.into(),
                0,
                &Buffer::of(bytes),
                null_mut(),
                out,
            )
        };
        Ok(self.api.output(wrap)?.0)
    }

    pub fn unwrap(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        // SAFETY: as for `wrap`.
        let unwrap = |minor, out: &mut _| unsafe {
            (self.api.gss_unwrap)(
                minor,
                self.context,
                &Buffer::of(bytes),
                out,
                null_mut(),
                null_mut(),
            )
        };
        Ok(self.api.output(unwrap)?.0)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each handle is ours or null, which these functions accept.
        unsafe {
            (self.api.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.api.gss_release_cred)(&mut 0, &mut self.credentials);
            (self.api.gss_release_name)(&mut 0, &mut self.client);
            (self.api.gss_release_name)(&mut 0, &mut self.service);
        }
    }
}

impl Api {
    fn name(&self, principal: &str) -> Result<Handle> {
        let (kind, mut name) = (
            Counted(PRINCIPAL_NAME.len() as u32, PRINCIPAL_NAME.as_ptr()),
            null_mut(),
        );
        // SAFETY: both inputs outlive the call, which copies them.
        self.call(|minor| unsafe {
            (self.gss_import_name)(minor, &Buffer::of(principal.as_bytes()), &kind, &mut name)
        })?;
        Ok(name)
    }

    fn call(&self, call: impl FnOnce(*mut u32) -> u32) -> Result<u32> {
        let mut minor = 0;
        let major = call(&mut minor);
        if major & ERROR_BITS == 0 {
            return Ok(major);
        }
        // Kerberos's own code says more than GSSAPI's.
        let (code, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
        let mut text = Buffer(0, null());
        // SAFETY: null stands for the default mechanism.
        unsafe { (self.gss_display_status)(&mut 0, code, kind, null_mut(), &mut 0, &mut text) };
        bail!("Kerberos: {}", String::from_utf8_lossy(&self.take(text)))
    }

    fn output(&self, call: impl FnOnce(*mut u32, &mut Buffer) -> u32) -> Result<(Vec<u8>, u32)> {
        let mut out = Buffer(0, null());
        let major = self.call(|minor| call(minor, &mut out));
        Ok((self.take(out), major?))
    }

    /// Copies and frees a buffer that the library has filled.
    fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        if buffer.1.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has allocated that many bytes, and they are not used after their release.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.1, buffer.0).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }
}

impl Buffer {
    fn of(bytes: &[u8]) -> Self {
        Self(bytes.len(), bytes.as_ptr())
    }
}
