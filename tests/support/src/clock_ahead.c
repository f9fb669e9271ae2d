/* Preloaded into a server, this puts its time of day CLOCK_AHEAD_MS ahead. libfaketime cannot do that, since it clashes
   with Redis's allocator. */

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    const char *ahead = getenv("CLOCK_AHEAD_MS");
    int status = syscall(SYS_clock_gettime, clock, time);
    if (status == 0 && clock == CLOCK_REALTIME && ahead) {
        long long nanos = time->tv_nsec + atoll(ahead) * 1000000;
        time->tv_sec += nanos / 1000000000;
        time->tv_nsec = nanos % 1000000000;
    }
    return status;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    struct timespec now;
    (void)zone;
    clock_gettime(CLOCK_REALTIME, &now);
    time->tv_sec = now.tv_sec;
    time->tv_usec = now.tv_nsec / 1000;
    return 0;
}
