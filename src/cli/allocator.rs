//! Keeps glibc's allocator from holding on to memory that batches have given back.

/// Left alone, each thread that ever held a batch keeps an arena of that size, and a long archive to files then takes
/// four times the memory that it uses.
pub fn bound() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)]
    {
        // SAFETY: it takes only integers, and no other thread has started.
        unsafe { libc::mallopt(setting, value) };
    }
}
