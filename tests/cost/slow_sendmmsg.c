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
	long long start = cpu_ns();
	int sent = syscall(SYS_sendmmsg, socket, messages, count, flags);

	/* The real call is part of that time, so the total does not depend on the machine. */
	while (sent > 0 && cpu_ns() - start < CALL_NS + (long long)sent * PACKET_NS)
		;
	return sent;
}
