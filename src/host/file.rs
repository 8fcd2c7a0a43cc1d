//! Replacing a file so that a reader, or a crash, sees the old content or the new.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// Follows symbolic links by hand, because the last one may point to a file yet to be made.
fn link_target(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    // `replace` has opened the path by now, so the links form no loop.
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    path
}

/// Gives `path` the content that `write` produces, or fails and leaves it as it was.
///
/// An existing file keeps its permissions and, where allowed, its owner. Devices and pipes
/// cannot be replaced, and are written directly.
pub fn replace(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    // Opening for writing makes a read-only file refuse, which a rename would not.
    let old = match File::options().write(true).open(path) {
        Ok(file) => match file.metadata()? {
            metadata if metadata.is_file() => Some(metadata),
            _ => return write(&file),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };

    let path = link_target(path);
    let directory = path.parent().ok_or(io::Error::from_raw_os_error(libc::ENOENT))?;
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let temporary = tempfile::Builder::new().prefix(".blockmap-").make_in(directory, |name| {
        use std::os::unix::fs::OpenOptionsExt;
        File::options().write(true).create_new(true).mode(mode).open(name)
    })?;
    let (file, temporary) = temporary.into_parts();

    write(&file)?;
    if let Some(old) = old {
        // Only the superuser may give a file away, but its group is worth keeping too.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&file, None, Some(old.gid())));
        file.set_permissions(Permissions::from_mode(old.mode()))?;
        // The old content is given up only once the new one would survive a power cut.
        file.sync_data()?;
    }
    close(file)?;
    temporary.persist(&path).map_err(|failure| failure.error)
}

/// Network file systems report a full disk on closing, and dropping a `File` ignores that.
#[allow(unsafe_code)]
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor was released by its only owner.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_failed_write_leaves_only_the_old_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("data");
        replace(&path, |mut file| file.write_all(b"old")).unwrap();
        let fail = |mut file: &File| file.write_all(b"new").and(Err(io::Error::other("full")));
        assert!(replace(&path, fail).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
