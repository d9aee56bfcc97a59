// SPDX-License-Identifier: MIT
/* What people type and launchers set. It is only parsed: nothing is looked up, and no socket made. */
#include <errno.h>
#include <pwd.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/rankset.h"
#include "base/text.h"
#include "group/config.h"
#include "support/fuzz.h"
#include "telemetry/endpoint.h"
#include "telemetry/wire.h"

#undef ARRAY_SIZE
#include "shmbell/cli.h"
#include "shmbell/collect/listener.h"

static const char *const variables[] = {
	"SHMBELL_ADDRESS",
	"SHMBELL_RANK",
	"SHMBELL_RANKS",
	"OMPI_COMM_WORLD_RANK",
	"OMPI_COMM_WORLD_SIZE",
	"PMI_RANK",
	"PMI_SIZE",
	"SLURM_PROCID",
	"SLURM_NTASKS",
	"RANK",
	"WORLD_SIZE",
	"TORCHELASTIC_RUN_ID",
	"SHMBELL_JOB_KEY",
	"SHMBELL_RUN_ID",
	"SLURM_JOB_ID",
	"SLURM_STEP_ID",
	"SLURM_STEP_NUM_NODES",
	"PMI_ID",
	"PMI_PORT",
	"PMIX_NAMESPACE",
	"MASTER_PORT",
	"LOCAL_WORLD_SIZE",
	"MPI_LOCALNRANKS",
	"OMPI_COMM_WORLD_LOCAL_SIZE",
};
static char *values[ARRAY_SIZE(variables)];
static bool module_loaded;

enum outcome {
	REFUSED = 1,
	WANTS_A_SOCKET
};
static jmp_buf way_out;

char *__wrap_secure_getenv(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		if (!strcmp(name, variables[i]))
			return values[i];
	return NULL;
}

pid_t __wrap_getppid(void)
{
	return 0;
}

bool __wrap_kernel_module_loaded(void)
{
	return module_loaded;
}

int __wrap_getpwnam_r(const char *name, struct passwd *entry, char *buffer UNUSED,
		      size_t bytes UNUSED, struct passwd **found)
{
	*entry = (struct passwd){ .pw_uid = 1000 };
	*found = strlen(name) % 2 ? entry : NULL;
	return 0;
}

int __wrap_socket(int domain UNUSED, int type UNUSED, int protocol UNUSED)
{
	longjmp(way_out, WANTS_A_SOCKET);
}

CLI_PRINTF void __wrap_cli_usage_error(const char *format, ...)
{
	char message[256];
	va_list arguments;

	va_start(arguments, format);
	EXPECT(vsnprintf(message, sizeof(message), format, arguments) > 0);
	va_end(arguments);
	longjmp(way_out, REFUSED);
}

/* What it accepts must mean the same when it is read again. */
static void parse_address(struct input *input)
{
	static const char *const schemes[] = { "",	   "kernel:", "memfd:", "device:",
					       "ivshmem:", "ucx:",    "smem:",	"hccl:" };
	const char *scheme = take_among(input, schemes);
	uint32_t choices = take_below(input, 256);
	size_t capacity = choices & 4 ? choices / 8 : SHMBELL_ADDRESS_BYTES;
	char *name = take_string(input), *resolved = zeroed(capacity), again[SHMBELL_ADDRESS_BYTES];
	int ret;

	EXPECT(asprintf(&values[0], "%s%s", scheme, name) >= 0);
	module_loaded = choices & 1;
	ret = shmbell_resolve(choices & 2 ? NULL : values[0], resolved, capacity);
	if (!expect_result(ret, EINVAL, ERANGE)) {
		EXPECT(!strcmp(resolved + strlen(resolved) - strlen(values[0]), values[0]));
		module_loaded = !module_loaded;
		EXPECT(!shmbell_resolve(resolved, again, sizeof(again)));
		EXPECT(!strcmp(resolved, again));
	}
	free(resolved);
	free(name);
}

static void check_config(const struct shmbell_config *given)
{
	struct shmbell_config config;
	struct job job;

	if (expect_result(config_complete(given, &config, &job), E2BIG, EINVAL, EOPNOTSUPP))
		return;
	EXPECT(config.rank >= SHMBELL_ANY_RANK && config.rank < MAX_GROUP_RANKS);
	EXPECT(config.timeout_ns > 0 && config.store_bytes);
	if (config.flags & SHMBELL_ATTACH)
		return;
	EXPECT(config.ranks > 0 && config.ranks <= MAX_GROUP_RANKS && config.rank < config.ranks);
	EXPECT(config.lenders <= (uint32_t)config.ranks && (config.lenders || !config.loan_bytes));
}

static void read_launcher(struct input *input)
{
	uint64_t set = take(input, 3);

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		values[i] = set >> i & 1 ? take_string(input) : NULL;
	check_config(NULL);
}

/* Of any version, and no longer than it says. */
static void read_config(struct input *input)
{
	uint32_t size = take_below(input, 2 * sizeof(struct shmbell_config)) + sizeof(size);
	char *given = zeroed(size);

	memcpy(given, &size, sizeof(size));
	take_damage(input, given + sizeof(size), size - sizeof(size));
	check_config((const void *)given);
	free(given);
}

/* Whether @text is only digits, and fits. */
static bool is_plain_number(const char *text, uint64_t *number)
{
	errno = 0;
	*number = strtoull(text, NULL, 10);
	return *text && !text[strspn(text, "0123456789")] && !errno;
}

static void parse_number(struct input *input)
{
	uint64_t max = take_rubbish(input, UINT64_MAX), number, wanted;
	char *text = take_string(input);
	bool valid = is_plain_number(text, &wanted) && wanted <= max;

	EXPECT(text_to_number(text, max, &number) == valid);
	EXPECT(!valid || number == wanted);
	free(text);
}

static uint64_t parse_time(const char *option, const char *text, uint64_t min, uint64_t max)
{
	return (uint64_t)cli_parse_time(option, text, (int64_t)min, (int64_t)max);
}

static struct cli_text format_time(uint64_t ns)
{
	return cli_format_time((double)ns);
}

static const struct quantity {
	uint64_t (*parse)(const char *option, const char *text, uint64_t min, uint64_t max);
	struct cli_text (*format)(uint64_t value);
	uint64_t most, plain_scale;
} quantities[] = {
	{ cli_parse_count, NULL, UINT64_MAX, 1 },
	{ cli_parse_size, cli_format_size, UINT64_MAX, 1 },
	{ parse_time, format_time, INT64_MAX, NS_PER_S },
};

static bool try_parse(const struct quantity *kind, const char *text, uint64_t min, uint64_t max,
		      uint64_t *value)
{
	if (setjmp(way_out))
		return false;
	*value = kind->parse("--option", text, min, max);
	return true;
}

/* Plain numbers have a known value, and what we print must read back to its three digits. */
static void parse_quantity(struct input *input)
{
	const struct quantity *kind = &take_among(input, quantities);
	uint64_t min = take_below(input, 2), value, plain, again;
	uint64_t max = kind->most >> (take_bool(input) ? take_below(input, 64) : 0);
	char *text = take_string(input);
	bool valid = try_parse(kind, text, min, max, &value);

	EXPECT(!valid || (value >= min && value <= max));
	if (is_plain_number(text, &plain)) {
		bool fits = !__builtin_mul_overflow(plain, kind->plain_scale, &plain);

		EXPECT(valid == (fits && plain >= min && plain <= max));
		EXPECT(!valid || value == plain);
	}
	if (valid && kind->format && value < kind->most / 2) {
		EXPECT(try_parse(kind, kind->format(value).text, 0, kind->most, &again));
		EXPECT(max_u64(value, again) - min_u64(value, again) <= value / 100);
	}
	free(text);
}

static bool collector_accepts(const char *address)
{
	const struct collect_config config = { .address = address };
	struct listener listener;

	switch (setjmp(way_out)) {
	case 0:
		listener_open(&listener, &config);
		finding("the collector listens without a socket");
	case REFUSED:
		return false;
	default:
		return true;
	}
}

/* Wherever a program can be told to send, the collector must be able to listen. */
static void parse_collector(struct input *input)
{
	char *text = take_string(input);
	bool accepted = collector_accepts(text);
	struct endpoint endpoint;

	if (!expect_result(endpoint_parse(text, &endpoint), EINVAL)) {
		EXPECT(accepted && endpoint.length <= sizeof(endpoint.address));
		EXPECT(!strcmp(endpoint.text, text));
	}
	free(text);
}

static void escape(struct input *input)
{
	size_t capacity = take_below(input, 256) + 1;
	char *text = take_string(input), *cut = zeroed(capacity);
	char *whole = zeroed(CLI_ESCAPED_BYTES(strlen(text)));

	text_escape(cut, capacity, text);
	expect_printable(cut);
	wire_ascii(cut, capacity, text);
	expect_printable(cut);
	EXPECT(cli_escape(whole, text) == strlen(whole));
	expect_printable(whole);
	free(whole);
	free(cut);
	free(text);
}

void fuzz(struct input *input)
{
	static void (*const parsers[])(struct input * input) = {
		parse_address,	read_launcher,	 read_config, parse_number,
		parse_quantity, parse_collector, escape,
	};

	take_among(input, parsers)(input);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		free(values[i]);
		values[i] = NULL;
	}
}
