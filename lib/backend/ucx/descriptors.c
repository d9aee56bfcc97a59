// SPDX-License-Identifier: MIT
#include "backend/ucx/descriptors.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

#define TO_START 20
#define PER_INTERFACE 2 /* a listener and an epoll instance */

int descriptors_limit(void)
{
	return getdtablesize();
}

static bool ucx_may_use(const struct ifaddrs *entry)
{
	const struct sockaddr_in6 *ipv6 = (const void *)entry->ifa_addr;
	const char *chosen = getenv("UCX_NET_DEVICES") ?: "all";

	if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP))
		return false;
	if (*chosen != '^' && !strstr(chosen, "all") && !strstr(chosen, entry->ifa_name))
		return false;
	return entry->ifa_addr->sa_family == AF_INET ||
	       (entry->ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr));
}

/* An interface with several addresses counts for each, which errs on the safe side. */
int descriptors_to_start(void)
{
	struct ifaddrs *list;
	int count = TO_START;

	if (getifaddrs(&list))
		return count;
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
		count += ucx_may_use(entry) ? PER_INTERFACE : 0;
	freeifaddrs(list);
	return count;
}

/* The highest numbers are taken last. */
bool descriptors_free(int count)
{
	for (int fd = descriptors_limit() - 1; count && fd > STDERR_FILENO; fd--)
		count -= fcntl(fd, F_GETFD) < 0;
	return !count;
}

int descriptors_refused(const char *purpose)
{
	return fail(EMFILE, DESCRIPTORS_LIMIT " leaves too few for %s", descriptors_limit(),
		    purpose);
}
