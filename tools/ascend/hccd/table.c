// SPDX-License-Identifier: MIT
/* The rules of a rank table, version 1.1. Every scalar in it is a string. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>

#include "hccd.h"

#define DEFAULT_PORT 16666
#define LONGEST_ID 127

struct ip {
	int family;
	unsigned char bytes[16];
};

struct place {
	struct ip node, ip;
	size_t node_index;
	long port; /* 0 until the rank has been seen */
};

static const char *string_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static bool string_is(const json_t *object, const char *key, const char *wanted)
{
	const char *text = string_at(object, key);

	return text && !strcmp(text, wanted);
}

/* These two leave the result as it is if the key is absent. */
static bool number_at(const json_t *object, const char *key, long least, long most, long *number)
{
	const char *text = string_at(object, key);
	char *end;

	if (!text)
		return !json_object_get(object, key);
	*number = strtol(text, &end, 10);
	return end != text && !*end && *number >= least && *number <= most;
}

static bool ip_at(const json_t *object, const char *key, struct ip *ip)
{
	const char *text = string_at(object, key);

	if (!text)
		return !json_object_get(object, key);
	*ip = (struct ip){ .family = strchr(text, ':') ? AF_INET6 : AF_INET };
	return inet_pton(ip->family, text, ip->bytes) == 1;
}

static const char *read_rank(const json_t *entry, struct place place, struct place *places,
			     int ranks)
{
	long rank = -1, device;

	if (!number_at(entry, "rank_id", 0, ranks - 1, &rank) || rank < 0 || places[rank].port)
		return "the rank_id strings must count from 0, without gaps or repeats";
	if (!number_at(entry, "device_id", -1, INT32_MAX, &device))
		return "a device_id is not a string that holds a number";
	if (!number_at(entry, "port", 0, UINT16_MAX, &place.port))
		return "a port is not a string that holds a number up to 65535";
	if (!ip_at(entry, "rank_ip", &place.ip))
		return "a rank_ip is not an IP address";
	place.port = place.port ?: DEFAULT_PORT;
	places[rank] = place;
	return NULL;
}

static const char *compare_places(const struct place *a, const struct place *b)
{
	if (a->node.family != b->node.family || a->ip.family != b->node.family)
		return "it mixes IPv4 and IPv6";
	if (a->node_index != b->node_index && !memcmp(&a->node, &b->node, sizeof(a->node)))
		return "two nodes have the same node_addr";
	if (a != b && a->port == b->port && !memcmp(&a->ip, &b->ip, sizeof(a->ip)))
		return "two ranks have the same address and port";
	return NULL;
}

static const char *read_nodes(const json_t *nodes, struct place *places, int ranks)
{
	const char *fault = NULL;

	for (size_t i = 0; !fault && i < json_array_size(nodes); i++) {
		const json_t *node = json_array_get(nodes, i);
		const json_t *entries = json_object_get(node, "ranks");
		struct place place = { .node_index = i };

		if (!ip_at(node, "node_addr", &place.node) || !place.node.family)
			return "a node_addr is missing, or is not an IP address";
		place.ip = place.node;
		for (size_t j = 0; !fault && j < json_array_size(entries); j++)
			fault = read_rank(json_array_get(entries, j), place, places, ranks);
	}
	for (int i = 0; !fault && i < ranks; i++)
		for (int j = 0; !fault && j <= i; j++)
			fault = compare_places(&places[i], &places[j]);
	return fault;
}

uint64_t hash(uint64_t value, const void *data, size_t bytes)
{
	for (const unsigned char *byte = data; bytes--; byte++)
		value = (value ^ *byte) * 0x100000001b3;
	return value;
}

/* The real library finds a peer by its IP address and port, and the collective's id. */
static void summarise(struct table *table, const char *id, const struct place *places)
{
	table->meeting = hash(HASH_START, id, strlen(id));
	for (int rank = 0; rank < table->ranks; rank++) {
		const struct place *place = &places[rank];
		int first = 0;

		while (memcmp(&places[first].ip, &place->ip, sizeof(place->ip)) != 0)
			first++;
		table->first_at_ip[rank] = first;
		table->meeting = hash(table->meeting, &place->ip, sizeof(place->ip));
		table->meeting = hash(table->meeting, &place->port, sizeof(place->port));
	}
}

static const char *read_top(const json_t *top, struct table *table)
{
	const json_t *nodes = json_object_get(top, "node_list");
	const char *id = string_at(top, "collective_id"), *fault;
	struct place places[MOST_RANKS] = { 0 };

	if (!string_is(top, "version", "1.1"))
		return "version is not \"1.1\"";
	if (!string_is(top, "status", "completed"))
		return "status is not \"completed\"";
	if (!id || strlen(id) > LONGEST_ID)
		return "collective_id is not a string of at most 127 bytes";
	/* The mode is checked, and then has no effect. */
	if (json_object_get(top, "mode") && !string_is(top, "mode", "tcp") &&
	    !string_is(top, "mode", "rdma"))
		return "mode is neither \"tcp\" nor \"rdma\"";

	table->ranks = 0;
	for (size_t i = 0; i < json_array_size(nodes); i++) {
		size_t count = json_array_size(json_object_get(json_array_get(nodes, i), "ranks"));

		if (!count)
			return "a node has no ranks";
		table->ranks += (int)count;
	}
	if (!table->ranks)
		return "node_list has no nodes";
	if (table->ranks > MOST_RANKS)
		return "this edition has at most 256 ranks";
	fault = read_nodes(nodes, places, table->ranks);
	if (!fault)
		summarise(table, id, places);
	return fault;
}

const char *table_read(const char *text, struct table *table)
{
	json_t *top = json_loads(text, 0, NULL);
	const char *fault = top ? read_top(top, table) : "it is not JSON";

	json_decref(top);
	return fault;
}
