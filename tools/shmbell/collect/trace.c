// SPDX-License-Identifier: MIT
/* The two formats of a trace. */
#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "../cli.h"
#include "trace.h"

static bool is_named_csv(const char *path)
{
	const char *ending = path ? strrchr(path, '.') : NULL;

	return ending && !strcasecmp(ending, ".csv");
}

bool trace_open(struct trace *trace, const struct collect_config *config)
{
	trace->csv = config->format == FORMAT_BY_NAME ? is_named_csv(config->path) :
							config->format == FORMAT_CSV;
	trace->output.job_failed = config->job_failed;
	return output_open(&trace->output, config->path, trace->csv ? "" : "\n]}\n");
}

void trace_begin(struct trace *trace, int stop)
{
	trace->output.stop = stop;
	output_add(&trace->output, "%s",
		   trace->csv ? "time_ns,pid,process,counter,kind,value,units\n" :
				"{\"traceEvents\":[");
	output_flush(&trace->output);
}

static char *quote_json(const char *text)
{
	json_t *string = json_string(text);
	char *quoted = json_dumps(string, JSON_ENCODE_ANY);

	json_decref(string);
	return quoted;
}

static char *quote_csv(const char *text)
{
	char *quoted = malloc(2 * strlen(text) + sizeof("\"'\"")), *end = quoted;
	char first = text[strspn(text, " ")];

	if (!quoted)
		return NULL;
	*end++ = '"';
	/* Spreadsheets run what looks like a formula, quoted or not. */
	if (first && strchr("=+-@", first))
		*end++ = '\'';
	for (; *text; *end++ = *text++)
		if (*text == '"')
			*end++ = '"';
	*end++ = '"';
	*end = '\0';
	return quoted;
}

char *trace_quote(const struct trace *trace, const char *text)
{
	char *shown = malloc(CLI_ESCAPED_BYTES(strlen(text))), *quoted;

	if (!shown)
		return NULL;
	cli_escape(shown, text);
	quoted = trace->csv ? quote_csv(shown) : quote_json(shown);
	free(shown);
	return quoted;
}

/* In JSON the units are the value's key, which Perfetto appends to the name: "sleeps sleeps". */
const char *trace_units(const struct trace *trace, const char *name, const char *units)
{
	size_t length = strlen(units);

	if (trace->csv || !length)
		return units;
	for (const char *at = name; (at = strcasestr(at, units)); at++)
		if ((at == name || !isalnum((unsigned char)at[-1])) &&
		    !isalnum((unsigned char)at[length]))
			return "";
	return units;
}

void trace_add_process(struct trace *trace, const struct trace_process *process)
{
	/* A process comes before its samples, so the first event is one of these. */
	if (!trace->csv)
		output_add(&trace->output,
			   "%s\n{\"ph\":\"M\",\"ts\":0,\"pid\":%" PRIu32
			   ",\"name\":\"process_name\",\"args\":{\"name\":%s}}",
			   trace->processes ? "," : "", process->pid, process->name);
	trace->processes++;
}

void trace_add_sample(struct trace *trace, const struct trace_process *process,
		      const struct counter *counter, uint64_t time_ns, uint32_t value)
{
	const char *kind = counter->absolute ? "absolute" : "delta";

	/* A program whose join failed still sends its count of drops. */
	trace->output.has_data |= !counter->is_drops;
	/* While a join waits, those zeros must not fill a batch, which would replace an older trace. */
	if (!trace->output.has_data && !value && trace->output.used > OUTPUT_BATCH_BYTES / 2 &&
	    trace->output.stale)
		return;
	if (trace->csv)
		output_add(&trace->output, "%" PRIu64 ",%" PRIu32 ",%s,%s,%s,%.15g,%s\n", time_ns,
			   process->pid, process->name, counter->name, kind, value * counter->scale,
			   counter->units ? counter->units : "");
	else
		output_add(&trace->output,
			   ",\n{\"ph\":\"C\",\"ts\":%" PRIu64 ".%03" PRIu64 ",\"pid\":%" PRIu32
			   ",\"cat\":\"%s\",\"name\":%s,\"args\":{%s:%.15g}}",
			   time_ns / 1000, time_ns % 1000, process->pid, kind, counter->name,
			   counter->units ? counter->units : "\"value\"", value * counter->scale);
}
