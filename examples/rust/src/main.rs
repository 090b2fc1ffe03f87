//! Writes to another engine's memory, and awaits each step under Tokio.

use std::error::Error;
use std::ffi::CStr;
use std::mem::size_of;
use std::ptr::{null, null_mut};

use tokio::io::{unix::AsyncFd, Interest};

#[allow(dead_code, non_camel_case_types)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/railio.rs"));
}
use sys::*;

const POOL: &[u8] = b"pool\0";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn check(call: impl FnOnce(*mut railio_error) -> i32) -> Result<()> {
    let mut error: railio_error = unsafe { std::mem::zeroed() };
    if call(&mut error) == 0 {
        return Ok(());
    }
    let message = unsafe { CStr::from_ptr(error.message.as_ptr()) };
    Err(message.to_string_lossy().into())
}

/// Any of railio's handles, which is released when this is dropped.
struct Handle<T>(*mut T);

impl<T> Handle<T> {
    fn new(call: impl FnOnce(*mut *mut T, *mut railio_error) -> i32) -> Result<Self> {
        let mut handle = null_mut();
        check(|error| call(&mut handle, error))?;
        Ok(Self(handle))
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        unsafe { railio_release(self.0.cast()) }
    }
}

/// Starts some work, and gives its handle once it has succeeded.
async fn finish(
    start: impl FnOnce(*mut *mut railio_work, *mut railio_error) -> i32,
) -> Result<Handle<railio_work>> {
    let work = Handle::new(start)?;
    let mut fd = -1;
    check(|error| unsafe { railio_work_fileno(work.0, &mut fd, error) })?;
    AsyncFd::with_interest(fd, Interest::READABLE)?
        .readable()
        .await?
        .retain_ready();
    check(|error| unsafe { railio_work_wait(work.0, 0.0, error) })?;
    Ok(work)
}

/// An engine with one region. The memory is the engine's, so it outlasts a cancelled task.
unsafe fn start(name: &[u8]) -> Result<(Handle<railio_engine>, Handle<railio_region>, *mut u8)> {
    let engine =
        Handle::new(|out, e| railio_engine_create(name.as_ptr().cast(), null(), 0, out, e))?;
    let options = railio_region_options {
        struct_size: size_of::<railio_region_options>(),
        name: POOL.as_ptr().cast(),
        ..std::mem::zeroed()
    };
    let region = Handle::new(|out, e| railio_allocate(engine.0, 4096, &options, out, e))?;
    let mut info = railio_region_info {
        struct_size: size_of::<railio_region_info>(),
        ..std::mem::zeroed()
    };
    check(|e| railio_region_describe(region.0, &mut info, e))?;
    Ok((engine, region, info.address.cast()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    unsafe {
        // These are usually two processes.
        let (owner, _pool, theirs) = start(b"owner\0")?;
        let (writer, local, ours) = start(b"writer\0")?;
        ours.copy_from(b"hello".as_ptr(), 5);

        let mut endpoint = null_mut();
        check(|e| railio_engine_endpoint(owner.0, &mut endpoint, e))?;
        let work = finish(|out, e| railio_connect(writer.0, endpoint, 0.0, 0, out, e)).await;
        railio_free(endpoint.cast());
        let work = work?;
        let peer = Handle::new(|out, e| railio_work_peer(work.0, 0.0, out, e))?;
        let work =
            finish(|out, e| railio_peer_region(peer.0, POOL.as_ptr().cast(), out, e)).await?;
        let remote = Handle::new(|out, e| railio_work_remote_region(work.0, 0.0, out, e))?;
        let work = finish(|out, e| railio_session_create(writer.0, &local.0, &remote.0, 1, out, e))
            .await?;
        let session = Handle::new(|out, e| railio_work_session(work.0, 0.0, out, e))?;

        finish(|out, e| railio_write(session.0, 0, 0, 5, null(), out, e)).await?;
        let arrived = std::slice::from_raw_parts(theirs, 5);
        println!("The owner has: {}", String::from_utf8_lossy(arrived));
    }
    Ok(())
}
