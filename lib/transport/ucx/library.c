// SPDX-License-Identifier: MIT
/* Loading UCX, choosing its settings, and taking its signals and its log out of the way. */
#include "transport/ucx/library.h"

#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "bootstrap/descriptors.h"

#define COMPLAINT_BYTES 400
#define TO_START 20 /* descriptors */
#define PER_INTERFACE 2 /* a listener and an epoll instance */

/* Guards the rest. Only a process's first join holds it for long. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct shmbell_vendor *vendor;
static unsigned int users;
static pid_t users_pid;

static __thread char complaint[COMPLAINT_BYTES];

static bool is_set(const char *name)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "UCX_%s", name);
	return getenv(variable);
}

/* UCX's errors are about connections that broke, which the group reports in its own words. */
PRINTF(6, 0)
static int take_log(const char *file UNUSED, unsigned int line UNUSED, const char *function UNUSED,
		    int level, const void *component UNUSED, const char *format, va_list arguments)
{
	if (level == UCX_LOG_FATAL)
		return UCX_LOG_CONTINUE;
	vsnprintf(complaint, sizeof(complaint), format, arguments);
	log_at(SHMBELL_LOG_DEBUG, "UCX: %s", complaint);
	return UCX_LOG_STOP;
}

struct signals {
	struct sigaction action[NSIG];
	stack_t stack;
};

static void note_signals(struct signals *signals)
{
	memset(signals, 0, sizeof(*signals));
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &signals->action[number]);
	sigaltstack(NULL, &signals->stack);
}

/* UCX takes SIGHUP and the signals of faults as it is loaded, before it can be told anything. */
static void restore_signals(const struct ucp_table *ucp, const struct signals *before)
{
	struct sigaction now;

	if (is_set("HANDLE_ERRORS") || is_set("ERROR_SIGNALS") || is_set("DEBUG_SIGNO"))
		return;
	for (int number = 1; number < NSIG; number++)
		if (!sigaction(number, NULL, &now) &&
		    now.sa_handler != before->action[number].sa_handler)
			ucp->ucs_debug_disable_signal(number);
	sigaltstack(&before->stack, NULL);
}

static int load(void)
{
	/* If the program or its MPI has loaded UCX, its signals and its output are theirs. */
	void *earlier = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD);
	const struct ucp_table *ucp;
	struct signals signals;
	int ret;

	note_signals(&signals);
	ret = shmbell_vendor_open(&ucp_spec, NULL, &vendor);
	if (earlier)
		dlclose(earlier);
	if (ret) {
		error_prefix(ret == -ENOENT ? "UCX is not installed: " : "UCX is not usable: ");
		return ret;
	}
	if (earlier)
		return 0;
	ucp = shmbell_vendor_table(vendor);
	restore_signals(ucp, &signals);
	if (!is_set("LOG_LEVEL") && !is_set("LOG_FILE"))
		ucp->ucs_log_push_handler(take_log);
	return 0;
}

static int use(const struct ucp_table **ucp)
{
	unsigned int major, minor, release;
	int ret = vendor ? 0 : load();

	if (ret)
		return ret;
	*ucp = shmbell_vendor_table(vendor);
	(*ucp)->ucp_get_version(&major, &minor, &release);
	if (major != UCX_API_MAJOR || minor < UCX_API_MINOR)
		return fail(ENOSYS, "%s is UCX %u.%u, and %d.%d or a later %d.x is needed",
			    shmbell_vendor_path(vendor), major, minor, UCX_API_MAJOR, UCX_API_MINOR,
			    UCX_API_MAJOR);
	/* UCX would count on a thread that the child lacks, and use the parent's epoll instance. */
	if (users && users_pid != getpid())
		return fail(EOPNOTSUPP,
			    "UCX cannot work in a process that was forked from a member "
			    "of a ucx: group; fork before joining, or exec");
	users_pid = getpid();
	users++;
	return 0;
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

/* UCX's and ours. An interface with several addresses counts for each, to be on the safe side. */
bool library_has_descriptors(void)
{
	struct ifaddrs *list;
	int count = TO_START;

	if (getifaddrs(&list))
		return descriptors_free(count);
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
		count += ucx_may_use(entry) ? PER_INTERFACE : 0;
	freeifaddrs(list);
	return descriptors_free(count);
}

static void reset_lock(void)
{
	pthread_mutex_init(&lock, NULL);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock);
}

int library_open(const struct ucp_table **ucp)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	if (!library_has_descriptors())
		return descriptors_refused("starting UCX");
	pthread_once(&once, watch_forks);
	complaint[0] = '\0';
	pthread_mutex_lock(&lock);
	ret = use(ucp);
	pthread_mutex_unlock(&lock);
	return ret;
}

void library_close(void)
{
	pthread_mutex_lock(&lock);
	users--;
	pthread_mutex_unlock(&lock);
}

static void set_default(const struct ucp_table *ucp, struct ucp_config *config,
			const char *transport, const char *name, const char *value)
{
	unsigned int major, minor, release;
	char whole[48];

	snprintf(whole, sizeof(whole), "%s%s", transport, name);
	if (is_set(whole))
		return;
	/* 1.13 knows a transport's setting by its bare name, and 1.18 by the whole one. */
	ucp->ucp_get_version(&major, &minor, &release);
	if (minor > 13 || !*transport)
		ucp->ucp_config_modify(config, whole, value);
	if (minor < 18 && *transport)
		ucp->ucp_config_modify(config, name, value);
}

static bool asks_for_shared_memory(void)
{
	static const char *const names[] = { "sm", "shm", "mm", "posix", "sysv", "xpmem" };
	const char *list = getenv("UCX_TLS") ?: "";

	while (*list && *list != '^') {
		size_t length = strcspn(list, ",");

		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			if (strlen(names[i]) == length && !strncmp(list, names[i], length))
				return true;
		list += length + (list[length] == ',');
	}
	return false;
}

int library_settings(const struct ucp_table *ucp, struct ucp_config **config)
{
	ucx_status status = ucp->ucp_config_read(NULL, NULL, config);

	if (status)
		return library_failed(ucp, "read its UCX_* settings", status);
	/* Keepalives would wake an idle rank, and give up on a link that is cut for a while. */
	set_default(ucp, *config, "", "KEEPALIVE_INTERVAL", "inf");
	set_default(ucp, *config, "TCP_", "KEEPIDLE", "inf");
	/* A connect() that blocks would hold up every call for as long as a link is cut. */
	set_default(ucp, *config, "TCP_", "CONN_NB", "y");
	if (!is_set("TCP_RX_SEG_SIZE"))
		set_default(ucp, *config, "TCP_", "TX_SEG_SIZE", "64k");
	/*
	 * A sender that is killed while it writes blocks the receiver's one queue for all senders, so
	 * UCX leaves shared memory out where failures are to be handled. Naming it overrules that.
	 */
	if (asks_for_shared_memory())
		set_default(ucp, *config, "", "MM_ERROR_HANDLING", "y");
	return 0;
}

void library_settings_for_puts(const struct ucp_table *ucp, struct ucp_config *config)
{
	unsigned int major, minor, release;

	ucp->ucp_get_version(&major, &minor, &release);
	if (minor < PUTS_MINOR)
		return;
	/* Without these it emulates puts, and aborts a receiver whose answer finds the sender gone. */
	ucp->ucp_config_modify(config, "RNDV_THRESH", "inf");
	ucp->ucp_config_modify(config, "TCP_PUT_ENABLE", "y");
	/* Its cache of mappings would not notice that a pool has given pages back. */
	ucp->ucp_config_modify(config, "RCACHE_ENABLE", "n");
	set_default(ucp, config, "", "TLS", "^sm");
}

int library_failed(const struct ucp_table *ucp, const char *action, ucx_status status)
{
	int error = status == UCX_NO_MEMORY   ? ENOMEM :
		    status == UCX_UNREACHABLE ? EHOSTUNREACH :
						EIO;

	return fail(error, "UCX cannot %s: %s%s%s", action, ucp->ucs_status_string(status),
		    *complaint ? ": " : "", complaint);
}
