// SPDX-License-Identifier: MIT
/* The log, the last error, and the calls that need no store. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "edition.h"

#define TEXT_BYTES 1024
#define DEFAULT_TIMEOUT 120

static void print(int level, const char *text)
{
	static const char *const names[] = { "debug", "info", "warning", "error" };

	printf("libmf_smem.so (CPU edition): %s: %s\n", names[level], text);
	fflush(stdout);
}

static void (*_Atomic logger)(int level, const char *text) = print;
static _Atomic int threshold = LEVEL_ERROR;

/* Success resets none of these. */
static __thread char last_text[TEXT_BYTES];
static __thread int32_t last_code;
static __thread bool consumed;

void say(int level, const char *format, ...)
{
	char text[TEXT_BYTES];
	va_list arguments;

	if (level < threshold)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	atomic_load (&logger)(level, text);
}

void set_error(int32_t code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(last_text, sizeof(last_text), format, arguments);
	va_end(arguments);
	last_code = code;
	consumed = false;
	say(LEVEL_ERROR, "%s", last_text);
}

int32_t cpu_smem_init(uint32_t flags)
{
	(void)flags;
	return 0;
}

void cpu_smem_uninit(void)
{
}

int32_t cpu_smem_set_extern_logger(void (*log)(int level, const char *text))
{
	if (!log)
		return refuse(BAD_PARAMETER, "the logger is NULL");
	logger = log;
	return 0;
}

int32_t cpu_smem_set_log_level(int level)
{
	if (level < LEVEL_DEBUG || level > LEVEL_FATAL)
		return refuse(FAILURE, "there is no log level %d", level);
	threshold = level;
	return 0;
}

const char *cpu_smem_get_last_err_msg(void)
{
	return consumed ? "" : last_text;
}

const char *cpu_smem_get_and_clear_last_err_msg(void)
{
	const char *text = cpu_smem_get_last_err_msg();

	consumed = true;
	return text;
}

int32_t cpu_smem_get_last_err_code(void)
{
	return consumed ? 0 : last_code;
}

uint32_t cpu_smem_get_abi_version(void)
{
	return 1U << 16 | 1;
}

uint32_t cpu_smem_shm_query_support_data_operation(void)
{
	return OP_MTE;
}

/* Field by field, since the real one leaves the padding unwritten. */
int32_t cpu_smem_shm_config_init(struct smem_config *config)
{
	if (!config)
		return refuse(BAD_PARAMETER, "the config is NULL");
	config->init_timeout = DEFAULT_TIMEOUT;
	config->create_timeout = DEFAULT_TIMEOUT;
	config->control_timeout = DEFAULT_TIMEOUT;
	config->start_store = true;
	config->flags = 0;
	if (!is_first_release())
		config->producers = 0xff;
	return 0;
}
