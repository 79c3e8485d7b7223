/* Preloaded, it shifts the time of day by CLOCK_SHIFT_DAYS, as setting the host's clock would. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    const char *days = getenv("CLOCK_SHIFT_DAYS");
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && days) time->tv_sec += atol(days) * 86400;
    return result;
}
