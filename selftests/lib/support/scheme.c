// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "scheme.h"

/* Below those that the kernel hands to outgoing connections. */
#define FIRST_PORT 20000
#define PORTS 12000

struct hooks {
	const char *prefix;
	void (*begin)(void);
	const char *(*name)(void);
	void (*prepare)(const struct shmbell_config *config);
};

const char *scheme;
char region_name[64], address[SHMBELL_ADDRESS_BYTES];

static const struct hooks *hooks;
static char scratch[PATH_MAX];
static pid_t scratch_owner, server;
static int table_port;

bool scheme_is(const char *name)
{
	return !strcmp(scheme, name);
}

bool scheme_spans_machines(void)
{
	return scheme_is("hccl:") || (scheme_is("ucx:") && (getenv("SHMBELL_MACHINE_RANKS") ||
							    getenv("SHMBELL_TEST_NETNS")));
}

bool scheme_has_memfd(void)
{
	return scheme_is("memfd:") || scheme_is("unix:");
}

const char *build_path(const char *name)
{
	char program[PATH_MAX] = "", *last = NULL;

	SYS(readlink("/proc/self/exe", program, sizeof(program) - 1));
	for (char *at = program; (at = strstr(at, "/selftests/")); at++)
		last = at;
	CHECK(last);
	return text("%.*s/%s", (int)(last - program), program, name);
}

static int remove_entry(const char *path, const struct stat *unused, int kind, struct FTW *place)
{
	return remove(path);
}

static void remove_scratch(void)
{
	if (getpid() == scratch_owner)
		nftw(scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* It belongs to the program, so that a case that crashes leaves nothing. */
static void make_scratch(void)
{
	strcpy(scratch, "/tmp/shmbell-selftest-XXXXXX");
	CHECK(mkdtemp(scratch));
	scratch_owner = getpid();
	CHECK_EQ(atexit(remove_scratch), 0);
}

/* Cases become other users. */
static void make_shared_scratch(void)
{
	make_scratch();
	SYS(chmod(scratch, 0777));
}

const char *scratch_path(const char *name)
{
	CHECK(*scratch);
	return text("%s/%s", scratch, name);
}

static bool can_bind(int fd, const void *where, socklen_t bytes)
{
	if (!bind(fd, where, bytes))
		return true;
	CHECK_EQ(errno, EADDRINUSE);
	return false;
}

int reserve_port(void)
{
	for (int i = 0, first = (int)(now() / US % PORTS); i < PORTS; i++) {
		int port = FIRST_PORT + (first + i) % PORTS;
		int lock = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
		int trial = SYS(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
		struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(port) };
		struct sockaddr_un name = { .sun_family = AF_UNIX };
		bool is_free;

		sprintf(name.sun_path + 1, "selftest-port-%d", port);
		is_free = can_bind(lock, &name, sizeof(name)) && can_bind(trial, &any, sizeof(any));
		close(trial);
		if (is_free)
			return port;
		close(lock);
	}
	FAIL("no port is free");
}

void scheme_place_rank(int rank)
{
	const char *list = getenv("SHMBELL_TEST_NETNS");
	int count = 1, fd;

	if (!list || rank < 0)
		return;
	for (const char *at = list; (at = strchr(at, ':')); at++)
		count++;
	for (int i = 0; i < rank % count; i++)
		list = strchr(list, ':') + 1;
	fd = SYS(open(text("%.*s", (int)strcspn(list, ":"), list), O_RDONLY | O_CLOEXEC));
	SYS(setns(fd, CLONE_NEWNET));
	close(fd);
}

bool share_a_machine(int one, int other)
{
	const char *each = getenv("SHMBELL_MACHINE_RANKS");
	int span = each ? (int)strtol(each, NULL, 10) : 0;

	return scheme_is("ucx:") && (!span || one / span == other / span) &&
	       (!getenv("SHMBELL_TEST_NETNS") || one % 4 == other % 4);
}

static const char *unique_name(void)
{
	return region_name;
}

static const char *unique_file(void)
{
	return scratch_path(region_name);
}

static const char *host_and_port(void)
{
	return text("%s:%d", getenv("SHMBELL_TEST_HOST") ?: "127.0.0.1", reserve_port());
}

/* Without namespaces made for the test, UCX must keep off the machine's real interfaces. */
static void keep_to_loopback(void)
{
	if (!getenv("SHMBELL_TEST_NETNS"))
		SYS(setenv("UCX_NET_DEVICES", "lo", 0));
	/* UCX's patched memory calls crash under TSan. */
	if (SANITIZED)
		SYS(setenv("UCX_MEM_EVENTS", "n", 0));
}

static void use_cpu_editions(void)
{
	SYS(setenv("SHMBELL_VENDOR_PATH", build_path("ascend-cpu"), 0));
	/* Unlike the real libraries, let a process hold several ranks, and leave in less than 2 s. */
	SYS(setenv("SHMBELL_CPU_HCCD_MANY", "1", 0));
	SYS(setenv("SHMBELL_CPU_SMEM_HEARTBEAT", "0", 0));
}

static void begin_hccl(void)
{
	use_cpu_editions();
	make_scratch();
}

static const char *rank_table_name(void)
{
	table_port = reserve_port();
	return unique_file();
}

/* Each rank is a node of its own, on a loopback address of its own. */
static void write_rank_table(const struct shmbell_config *config)
{
	FILE *file = fopen(unique_file(), "we");

	CHECK(file);
	fprintf(file, "{\"version\": \"1.1\", \"status\": \"completed\",\n");
	fprintf(file, " \"collective_id\": \"%s\", \"node_list\": [", region_name);
	for (int rank = 0; rank < config->ranks; rank++) {
		fprintf(file, "%s\n  {\"node_addr\": \"127.0.%d.1\", ", rank ? "," : "", rank);
		fprintf(file, "\"ranks\": [{\"rank_id\": \"%d\", \"port\": \"%d\"}]}", rank,
			table_port);
	}
	fprintf(file, "]}\n");
	CHECK_EQ(fclose(file), 0);
}

/* Start `shmbell @command` with @config's sizes, and with @output as its standard output. */
static pid_t start_command(const char *command, const char *operand, const char *flag,
			   const struct shmbell_config *config, int output)
{
	const char *words[] = {
		build_path("shmbell"),
		command,
		text("-n%d", config->ranks),
		text("--memory=%llu", (unsigned long long)config->memory_bytes),
		text("--common=%llu", (unsigned long long)config->common_bytes),
		text("--loans=%llu", (unsigned long long)config->loan_bytes),
		text("--lenders=%u", config->lenders),
		flag ?: "--",
		operand,
		NULL,
	};
	posix_spawn_file_actions_t actions;
	pid_t pid;

	CHECK_EQ(posix_spawn_file_actions_init(&actions), 0);
	CHECK_EQ(posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO), 0);
	errno = posix_spawn(&pid, words[0], &actions, NULL, (char **)words, environ);
	if (errno)
		FAIL("cannot start %s: %m", words[0]);
	posix_spawn_file_actions_destroy(&actions);
	return pid;
}

static void until_success(pid_t pid)
{
	int status;

	SYS(waitpid(pid, &status, 0));
	CHECK_EQ(status, 0);
}

void scheme_finish(void)
{
	if (!server)
		return;
	SYS(kill(server, SIGTERM));
	until_success(server);
	server = 0;
}

/* The server prints its first line once it listens. */
static void start_server(const struct shmbell_config *config)
{
	int output = SYS(memfd_create("server", MFD_CLOEXEC));

	scheme_finish();
	server = start_command("serve", address + strlen(scheme), NULL, config, output);
	EVENTUALLY((CHECK(!waitpid(server, NULL, WNOHANG)), lseek(output, 0, SEEK_CUR) > 0));
	close(output);
}

static const char *device_label(void)
{
	const char *label = getenv("SHMBELL_TEST_DEVICE");

	if (!label)
		FAIL("set SHMBELL_TEST_DEVICE to the label of a device that may be formatted");
	return label;
}

static void format_device(const struct shmbell_config *config)
{
	int output = SYS(open("/dev/null", O_WRONLY | O_CLOEXEC));

	until_success(start_command("format", address, "--force", config, output));
	close(output);
}

static const char *server_socket(void)
{
	return getenv("SHMBELL_TEST_SERVER") ?: unique_file();
}

/* A server that guests are connected to has to stay. */
static void prepare_server(const struct shmbell_config *config)
{
	if (getenv("SHMBELL_TEST_SERVER"))
		format_device(config);
	else
		start_server(config);
}

static const struct hooks all_hooks[] = {
	{ "kernel:", NULL, unique_name, NULL },
	{ "memfd:", NULL, unique_name, NULL },
	{ "unix:", make_shared_scratch, unique_file, NULL },
	{ "device:", NULL, device_label, format_device },
	{ "ivshmem:", make_scratch, server_socket, prepare_server },
	{ "ucx:", keep_to_loopback, host_and_port, NULL },
	{ "smem:", use_cpu_editions, host_and_port, NULL },
	{ "hccl:", begin_hccl, rank_table_name, write_rank_table },
	{},
};

void scheme_select(void)
{
	scheme = getenv("SHMBELL_TEST_SCHEME") ?: "memfd:";
	for (hooks = all_hooks; hooks->prefix && !scheme_is(hooks->prefix);)
		hooks++;
	if (!hooks->prefix)
		FAIL("SHMBELL_TEST_SCHEME is '%s', which the suite does not know", scheme);
	if (hooks->begin)
		hooks->begin();
}

/* Letters only, so that a number found in an error message is not part of the name. */
void scheme_choose_address(void)
{
	uint64_t unique = (uint64_t)now() << 22 ^ getpid();
	char *at = stpcpy(region_name, "selftest-");

	for (int i = 0; i < 16; i++, unique >>= 4)
		*at++ = (char)('a' + unique % 16);
	snprintf(address, sizeof(address), "%s%s", scheme, hooks->name());
}

void scheme_prepare(const struct shmbell_config *config)
{
	if (hooks->prepare)
		hooks->prepare(config);
}
