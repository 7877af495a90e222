/* A preloaded library that makes a guard's file operations fail. See faults.py, which drives it.
 *
 * $IO_FAULTS/plan holds "ERRNO FIRST COUNT FOLDER". Each guard numbers its operations under FOLDER from 1, and
 * fails COUNT of them from FIRST on. Each is noted in $IO_FAULTS/trace. Other processes are left alone.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static pid_t guard, server;
static long operations;

__attribute__((constructor)) static void find_guard(int count, char **words) {
    if (!getenv("IO_FAULTS")) return;
    if (!strcmp(words[count - 1], "sweepflow.guard")) guard = getpid();
    if (count > 3 && !strcmp(words[count - 3], "sweepflow.guard")) server = getpid();
}

/* A guard is started by its task, or forked by the guards' server. */
static int is_guard(void) { return guard == getpid() || (server && server == getppid()); }

static int open_own(const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("IO_FAULTS"), name);
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0666);
}

static int fails(const char *call, const char *path) {
    char text[2 * PATH_MAX] = "", folder[PATH_MAX];
    long first, count;
    int error, file;
    if (!is_guard() || (file = open_own("plan", O_RDONLY)) < 0) return 0;
    syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);
    if (sscanf(text, "%d %ld %ld %4095[^\n]", &error, &first, &count, folder) != 4) return 0;
    if (strncmp(path, folder, strlen(folder))) return 0;
    long number = __atomic_add_fetch(&operations, 1, __ATOMIC_SEQ_CST);
    int failing = number >= first && number - first < count;
    int length = snprintf(text, sizeof text, "%ld %d %s %s\n", number, failing, call, path);
    file = open_own("trace", O_WRONLY | O_APPEND | O_CREAT);
    syscall(SYS_write, file, text, length);
    syscall(SYS_close, file);
    if (failing) errno = error;
    return failing;
}

static int fails_on(const char *call, int descriptor) {
    char link[32], path[PATH_MAX] = "";
    if (!is_guard()) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1);
    return fails(call, path);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define BY_PATH(type, name, parameters, ...) \
    type name parameters { return fails(#name, path) ? -1 : REAL(name)(__VA_ARGS__); }
#define BY_FILE(type, name, parameters, ...) \
    type name parameters { return fails_on(#name, file) ? -1 : REAL(name)(__VA_ARGS__); }

BY_PATH(int, stat64, (const char *path, struct stat64 *to), path, to)
BY_PATH(int, lstat64, (const char *path, struct stat64 *to), path, to)
BY_PATH(int, access, (const char *path, int mode), path, mode)
BY_PATH(int, mkdir, (const char *path, mode_t mode), path, mode)
BY_PATH(int, unlink, (const char *path), path)
BY_PATH(int, rename, (const char *path, const char *to), path, to)
BY_PATH(ssize_t, readlink, (const char *path, char *to, size_t size), path, to, size)
BY_PATH(int, utimensat, (int at, const char *path, const struct timespec t[2], int flags), at, path, t, flags)
BY_FILE(ssize_t, read, (int file, void *to, size_t size), file, to, size)
BY_FILE(ssize_t, write, (int file, const void *from, size_t size), file, from, size)
BY_FILE(ssize_t, pread64, (int file, void *to, size_t size, off64_t at), file, to, size, at)
BY_FILE(ssize_t, pwrite64, (int file, const void *from, size_t size, off64_t at), file, from, size, at)
BY_FILE(int, ftruncate64, (int file, off64_t size), file, size)
BY_FILE(int, fsync, (int file), file)
BY_FILE(int, flock, (int file, int kind), file, kind)

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return fails("open", path) ? -1 : REAL(open64)(path, flags, mode);
}

DIR *opendir(const char *path) { return fails("opendir", path) ? NULL : REAL(opendir)(path); }

/* As on NFS, the descriptor is closed all the same. */
int close(int file) {
    int failing = fails_on("close", file), error = errno, result = REAL(close)(file);
    if (failing) errno = error;
    return failing ? -1 : result;
}
