/* Preloaded into a node, to give it a disk and a wall clock that misbehave on request.
 *
 * CHAOS_DATA is the directory to watch. CHAOS_SHIM holds the control file, which the suite changes
 * while the node runs, and one undo journal for each watched file. A write first saves the bytes that
 * it replaces, and a sync empties the journal, so the journal is exactly what a power cut may undo.
 * Writes still reach the real file at once, as they reach the page cache: a read-only mmap sees them.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* Laid out as Control in __init__.py. */
static volatile struct {
    int64_t clock_offset, sync_delay_us, fail_syncs, free_bytes;
    int64_t shifted_clock_reads, delayed_syncs, failed_syncs, refused_writes, space_reports;
} *control;

/* Laid out as RECORD in journal.py. The saved bytes follow it. */
struct record {
    int64_t kind, offset, length, old_size, saved;
};
enum { BUFFERED, SYNCING, SYNCED };

static const char *data_dir, *shim_dir;
static pthread_mutex_t disk = PTHREAD_MUTEX_INITIALIZER;

#define REAL(name)                           \
    ({                                       \
        static __typeof__(name) *next;       \
        if (!next)                           \
            next = dlsym(RTLD_NEXT, #name);  \
        next;                                \
    })

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "chaos shim: cannot %s: %s\n", what, strerror(errno));
        abort();
    }
}

__attribute__((constructor)) static void attach(void) {
    char path[PATH_MAX];
    data_dir = getenv("CHAOS_DATA");
    shim_dir = getenv("CHAOS_SHIM");
    require(data_dir && shim_dir, "find CHAOS_DATA and CHAOS_SHIM");
    snprintf(path, sizeof path, "%s/control", shim_dir);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    void *shared = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(shared != MAP_FAILED, "map the control file");
    close(fd);
    control = shared;
}

/* The disk */

static int in_data_dir(const char *path) {
    size_t length = strlen(data_dir);
    return !strncmp(path, data_dir, length) && (path[length] == '/' || !path[length]);
}

static int watched(int fd, struct stat *file, char path[PATH_MAX]) {
    char link[32];
    if (!control || fstat(fd, file) || !S_ISREG(file->st_mode))
        return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return in_data_dir(path);
}

/* Named by inode, so that a journal follows its file through a rename. */
static int open_journal(const struct stat *file, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%ju.undo", shim_dir, (uintmax_t)file->st_ino);
    int journal = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | flags, 0600);
    require(journal >= 0, "open a journal");
    return journal;
}

static void append(int journal, struct record record, void *saved) {
    struct iovec parts[] = {{&record, sizeof record}, {saved, record.saved}};
    require(REAL(writev)(journal, parts, 2) == (ssize_t)sizeof record + record.saved, "write a journal");
}

static void *read_old_bytes(int fd, int flags, const char *path, struct record record) {
    if (!record.saved)
        return NULL;
    /* Closing a second descriptor drops the process's record locks, so it is the last resort. */
    int reader = (flags & O_ACCMODE) == O_WRONLY ? open(path, O_RDONLY | O_CLOEXEC) : fd;
    void *saved = malloc(record.saved);
    require(saved && pread(reader, saved, record.saved, record.offset) == record.saved, "read old bytes");
    if (reader != fd)
        close(reader);
    return saved;
}

/* With nothing free even an overwrite fails, as it does on a copy-on-write filesystem. */
static int take_space(int64_t growth) {
    int64_t left = control->free_bytes;
    if (left == 0 || (left > 0 && growth > left)) {
        control->refused_writes++;
        errno = ENOSPC;
        return 0;
    }
    if (left > 0 && growth > 0) /* The suite may have changed it since it was read. */
        __sync_bool_compare_and_swap(&control->free_bytes, left, left - growth);
    return 1;
}

static int reach_platter(void) {
    int64_t delay = control->sync_delay_us;
    if (delay) {
        control->delayed_syncs++;
        usleep(delay);
    }
    if (control->fail_syncs) {
        control->failed_syncs++;
        errno = EIO;
        return 0;
    }
    return 1;
}

/* An offset of -1 is the descriptor's own position. */
static ssize_t write_parts(int fd, const struct iovec *parts, int count, off_t offset) {
    struct stat file;
    char path[PATH_MAX];
    if (!watched(fd, &file, path))
        return offset < 0 ? REAL(writev)(fd, parts, count) : REAL(pwritev)(fd, parts, count, offset);

    pthread_mutex_lock(&disk);
    fstat(fd, &file);
    int flags = fcntl(fd, F_GETFL);
    struct record record = {.kind = flags & O_DSYNC ? SYNCING : BUFFERED, .old_size = file.st_size};
    record.offset = flags & O_APPEND ? file.st_size : offset < 0 ? lseek(fd, 0, SEEK_CUR) : offset;
    for (int i = 0; i < count; i++)
        record.length += parts[i].iov_len;
    int64_t growth = record.offset + record.length - file.st_size;
    record.saved = growth <= 0 ? record.length : growth < record.length ? record.length - growth : 0;

    ssize_t written = -1;
    if (take_space(growth)) {
        /* An empty file may have inherited the inode, and so the journal, of a deleted one. */
        int journal = open_journal(&file, file.st_size ? 0 : O_TRUNC);
        void *saved = read_old_bytes(fd, flags, path, record);
        append(journal, record, saved);
        free(saved);
        if (record.kind == BUFFERED || reach_platter())
            written = offset < 0 ? REAL(writev)(fd, parts, count) : REAL(pwritev)(fd, parts, count, offset);
        if (record.kind == SYNCING && written > 0)
            append(journal, (struct record){SYNCED, record.offset, written, file.st_size, 0}, NULL);
        close(journal);
    }
    pthread_mutex_unlock(&disk);
    return written;
}

static int sync_file(int fd, int (*real_sync)(int)) {
    struct stat file;
    char path[PATH_MAX];
    if (!watched(fd, &file, path))
        return real_sync(fd);
    pthread_mutex_lock(&disk);
    int result = reach_platter() ? real_sync(fd) : -1;
    if (!result)
        close(open_journal(&file, O_TRUNC));
    pthread_mutex_unlock(&disk);
    return result;
}

#define ONE_PART &(struct iovec){(void *)bytes, size}, 1
ssize_t write(int fd, const void *bytes, size_t size) { return write_parts(fd, ONE_PART, -1); }
ssize_t pwrite(int fd, const void *bytes, size_t size, off_t at) { return write_parts(fd, ONE_PART, at); }
ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t at) { return write_parts(fd, ONE_PART, at); }
ssize_t writev(int fd, const struct iovec *parts, int n) { return write_parts(fd, parts, n, -1); }
ssize_t pwritev(int fd, const struct iovec *parts, int n, off_t at) { return write_parts(fd, parts, n, at); }
ssize_t pwritev64(int fd, const struct iovec *parts, int n, off64_t at) { return write_parts(fd, parts, n, at); }
int fsync(int fd) { return sync_file(fd, REAL(fsync)); }
int fdatasync(int fd) { return sync_file(fd, REAL(fdatasync)); }

#define STATVFS(name)                                                                     \
    int name(const char *path, struct name *space) {                                      \
        char resolved[PATH_MAX];                                                          \
        int result = REAL(name)(path, space);                                             \
        int64_t left = control ? control->free_bytes : -1;                                \
        if (!result && left >= 0 && realpath(path, resolved) && in_data_dir(resolved)) {  \
            space->f_bavail = space->f_bfree = left / space->f_frsize;                    \
            control->space_reports++;                                                     \
        }                                                                                 \
        return result;                                                                    \
    }
STATVFS(statvfs)
STATVFS(statvfs64)

/* The wall clock */

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = REAL(clock_gettime)(clock, now);
    if (control && control->clock_offset && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        now->tv_sec += control->clock_offset;
        control->shifted_clock_reads++;
    }
    return result;
}

int gettimeofday(struct timeval *now, void *zone) {
    int result = REAL(gettimeofday)(now, zone);
    if (control)
        now->tv_sec += control->clock_offset;
    return result;
}

time_t time(time_t *out) {
    time_t now = REAL(time)(NULL) + (control ? control->clock_offset : 0);
    return out ? *out = now : now;
}

/* gRPC hands the kernel deadlines on the wall clock, and the kernel's own clock has not jumped. */
long syscall(long number, ...) {
    long word[6];
    va_list words;
    va_start(words, number);
    for (int i = 0; i < 6; i++)
        word[i] = va_arg(words, long);
    va_end(words);
    struct timespec deadline;
    if (control && number == SYS_futex && word[1] & FUTEX_CLOCK_REALTIME && word[3]) {
        deadline = *(struct timespec *)word[3];
        if (__builtin_sub_overflow(deadline.tv_sec, control->clock_offset, &deadline.tv_sec))
            deadline.tv_sec = LONG_MAX;
        if (deadline.tv_sec < 0)
            deadline.tv_sec = 0;
        word[3] = (long)&deadline;
    }
    return REAL(syscall)(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}
