// SPDX-License-Identifier: MIT
/* Regions and events for scripts. */
#include <inttypes.h>
#include <string.h>

#include "inspect.h"

static CLI_NORETURN void no_memory(void)
{
	cli_fail("no memory for the JSON output");
}

static void set(json_t *object, const char *key, json_t *value)
{
	if (json_object_set_new(object, key, value))
		no_memory();
}

void json_append(json_t *array, json_t *value)
{
	if (json_array_append_new(array, value))
		no_memory();
}

static json_t *count(uint64_t value)
{
	return json_integer(value > INT64_MAX ? INT64_MAX : (json_int_t)value);
}

static json_t *count_if(bool known, uint64_t value)
{
	return known ? count(value) : json_null();
}

/* JSON cannot hold bad UTF-8, so such an address comes escaped, and once more in hexadecimal. */
static void set_address(json_t *object, const char *address)
{
	char hex[2 * SHMBELL_ADDRESS_BYTES] = "";
	json_t *text = json_string(address);

	set(object, "address", text ?: json_string(shown_address(address).text));
	if (text)
		return;
	for (size_t i = 0; address[i]; i++)
		snprintf(hex + 2 * i, 3, "%02x", (unsigned char)address[i]);
	set(object, "address_hex", json_string(hex));
}

static json_t *wait_json(const struct shmbell_rank_info *info)
{
	json_t *object;

	if (!info->call[0])
		return json_null();
	object = json_object();
	set(object, "call", json_string(info->call));
	set(object, "for_ns", count(info->waiting_ns));
	set(object, "peer", count_if(info->peer >= 0, (uint64_t)info->peer));
	/* A string, since many readers round numbers of 64 bits. */
	if (info->flags & SHMBELL_RANK_TAG)
		set(object, "tag",
		    info->tag == SHMBELL_ANY_TAG ? json_string("any") :
						   json_sprintf("%" PRIu64, info->tag));
	if (info->bells)
		set(object, "bells", count(info->bells));
	return object;
}

static json_t *counts_json(const struct shmbell_rank_info *info)
{
	json_t *object;

	if (!(info->flags & SHMBELL_RANK_ACTIVITY))
		return json_null();
	object = json_object();
	set(object, "messages_sent", count(info->messages_sent));
	set(object, "bytes_sent", count(info->bytes_sent));
	set(object, "messages_received", count(info->messages_received));
	set(object, "bytes_received", count(info->bytes_received));
	set(object, "sleeps", count(info->sleeps));
	set(object, "waited_ns", count(info->waited_ns));
	set(object, "queued", count(info->queued));
	set(object, "deaths", count(info->deaths));
	return object;
}

static json_t *pool_json(const struct shmbell_pool_info *pool)
{
	bool held = pool->flags & SHMBELL_POOL_HELD;
	json_t *object = json_object();

	set(object, "limit", count_if(pool->limit, pool->limit));
	set(object, "reserved_bytes", count_if(held, pool->reserved_bytes));
	set(object, "out_bytes", count_if(held, pool->out_bytes));
	set(object, "out_buffers", count_if(held, pool->out_buffers));
	set(object, "retained", count_if(held, pool->retained));
	set(object, "jobs_waiting", count(pool->jobs_waiting));
	return object;
}

static json_t *subscription_json(const struct shmbell_subscription_info *info)
{
	json_t *object = json_object();

	set(object, "number", json_integer(info->number));
	set(object, "tag", json_sprintf("%" PRIu64, info->tag));
	set(object, "mask", json_sprintf("%" PRIu64, info->mask));
	set(object, "policy", json_string(policy_word(info)));
	set(object, "depth", count_if(info->depth, info->depth));
	set(object, "waiting", count(info->waiting));
	set(object, "held", count(info->held));
	set(object, "dropped", count(info->dropped));
	return object;
}

static json_t *subscriptions_json(const struct shmbell_pool_info *pool)
{
	json_t *array = json_array();

	for (uint32_t i = 0; i < pool->subscriptions; i++)
		json_append(array, subscription_json(&pool->subscription[i]));
	return array;
}

static json_t *sums_json(const struct shmbell_region_info *region)
{
	bool readable = false;
	json_t *object;

	for (int rank = 0; rank < region->ranks; rank++)
		readable |= region->rank[rank].flags & SHMBELL_RANK_ACTIVITY;
	if (!readable)
		return json_null();
	object = json_object();
	set(object, "reserved_bytes", count(region->pool_bytes));
	set(object, "out_bytes", count(region->out_bytes));
	set(object, "jobs_waiting", count(region->jobs_waiting));
	set(object, "frames_waiting", count(region->frames_waiting));
	set(object, "frames_held", count(region->frames_held));
	set(object, "frames_dropped", count(region->frames_dropped));
	return object;
}

static json_t *rank_json(const struct shmbell_region_info *region, int rank,
			 const struct shmbell_pool_info *pool)
{
	const struct shmbell_rank_info *info = &region->rank[rank];
	json_t *object = json_object();
	int cause = blame(region, rank);

	set(object, "rank", json_integer(rank));
	set(object, "state", json_string(rank_word(info)));
	set(object, "generation", count_if(info->generation, info->generation));
	set(object, "pid", count_if(info->pid, (uint64_t)info->pid));
	set(object, "wait", wait_json(info));
	set(object, "held_up_by", count_if(cause >= 0, (uint64_t)cause));
	set(object, "counts", counts_json(info));
	if (pool && !(info->flags & SHMBELL_RANK_ACTIVITY) && !pool->jobs_waiting)
		pool = NULL;
	set(object, "pool", pool ? pool_json(pool) : json_null());
	set(object, "subscriptions", pool ? subscriptions_json(pool) : json_null());
	return object;
}

json_t *region_json(const struct shmbell_region_info *region, const struct shmbell_pool_info *pools)
{
	json_t *object = json_object(), *counters = json_object(), *ranks = json_array();
	bool whole = !(region->flags & SHMBELL_REGION_PARTIAL);

	set_address(object, region->address);
	set(object, "partial", json_boolean(!whole));
	set(object, "owner", count(region->owner));
	set(object, "gid", count_if(whole, region->gid));
	set(object, "mode", whole ? json_sprintf("%04o", region->mode) : json_null());
	set(object, "bytes", count_if(whole, region->bytes));
	set(object, "memory_bytes", count_if(whole, region->memory_bytes));
	set(object, "common_bytes", count_if(whole, region->common_bytes));
	set(object, "loan_bytes", count_if(whole, region->loan_bytes));
	set(object, "lenders", count_if(whole, region->lenders));
	set(object, "pools", sums_json(region));
	for (size_t i = 0; region->counters[i].name[0]; i++)
		set(counters, region->counters[i].name, count(region->counters[i].value));
	set(object, "counters", counters);
	for (int rank = 0; rank < region->ranks; rank++)
		json_append(ranks, rank_json(region, rank, pools ? &pools[rank] : NULL));
	set(object, "ranks", ranks);
	return object;
}

json_t *event_json(const struct shmbell_event *event, const char *time, const char *what)
{
	json_t *object = json_object();

	set(object, "time", json_string(time));
	set(object, "event", json_string(what));
	if (!event)
		return object;
	set_address(object, event->address);
	set(object, "rank", json_integer(event->rank));
	set(object, "generation", count_if(event->generation, event->generation));
	set(object, "pid", count_if(event->pid, (uint64_t)event->pid));
	return object;
}

void json_print(json_t *value, bool one_line)
{
	/* ASCII, so that no character of a name can act on a terminal. */
	size_t flags = JSON_ENSURE_ASCII | (one_line ? JSON_COMPACT : JSON_INDENT(2));

	if (json_dumpf(value, stdout, flags) && !ferror(stdout))
		no_memory();
	putchar('\n');
	json_decref(value);
}
