/* Preloaded, this makes sendmmsg take known CPU time: CALL_NS, and PACKET_NS for each message. */
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int sendmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags)
{
	/* A stopped virtual CPU makes a call overrun, so the next calls make up for that. */
	static __thread long long overrun;
	long long start = cpu_ns();
	int sent = syscall(SYS_sendmmsg, socket, messages, count, flags);

	if (sent > 0) {
		/* The real call is part of the time, so the total does not depend on the machine. */
		long long end = start + CALL_NS + (long long)sent * PACKET_NS - overrun;

		while ((overrun = cpu_ns() - end) < 0)
			;
	}
	return sent;
}
