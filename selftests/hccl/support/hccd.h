/* SPDX-License-Identifier: MIT */
/* The suite's frame on hccl:, and libhccd.so declared apart from the binding that is under test. */
#ifndef SELFTESTS_HCCD_H
#define SELFTESTS_HCCD_H

#include "../../lib/requests.h"

enum {
	E_PARA = 1,
	E_PTR = 2,
	E_INTERNAL = 4,
	E_UNAVAIL = 7,
	E_ROCE_TRANSFER = 14,
	E_AGAIN = 20,
	E_IN_STATUS = 1041,
};

enum {
	INT8 = 0,
	INT32 = 2
};

struct status {
	int rank, tag, error, cancelled, count;
};

struct attributes {
	int mode;
	uint32_t device;
};

int HcclInitComm(const char *table, uint32_t rank, const struct attributes *attributes,
		 void **comm);
int HcclFinalizeComm(void *comm);
int HcclRegisterMemory(void *comm, void *data, uint64_t bytes);
int HcclUnregisterMemory(void *comm, void *data);
int HcclIsend(const void *data, int count, int type, int to, int tag, void *comm, void **request);
int HcclImprobe(int from, int tag, void *comm, int *found, void **message, struct status *status);
int HcclGetCount(const struct status *status, int type, int *count);
int HcclImrecv(void *data, int count, int type, void **message, void **request);
int HcclTestSome(int count, void **requests, int *done_count, int *done_index, struct status *done);
int HcclSetGrpIdCallback(int (*callback)(int tag, int *group, int *device));

__attribute__((constructor)) static void choose_hccl(void)
{
	setenv("SHMBELL_TEST_SCHEME", "hccl:", 1);
}

/* A case ends by _exit(), perhaps while the thread of a group that left is joining another. */
const char *__tsan_default_options(void) /* NOLINT */
{
	return "report_thread_leaks=0";
}

/* The switches are read when a communicator is made. NULL turns one off. */
static inline void set_switch(const char *name, const char *value)
{
	name = text("SHMBELL_CPU_HCCD_%s", name);
	SYS(value ? setenv(name, value, 1) : unsetenv(name));
}

#define JOIN_WITH(name, value, ...)       \
	({                                \
		struct shmbell_group *g_; \
                                          \
		set_switch(name, value);  \
		g_ = JOIN(__VA_ARGS__);   \
		set_switch(name, NULL);   \
		g_;                       \
	})

/*
 * A table of two ranks that is the case's alone, with @more among its members. Without those it
 * is the very text that shmbell gives the library.
 */
static inline const char *table_with(const char *more)
{
	static char table[1024];

	snprintf(table, sizeof(table),
		 "{%s\"collective_id\":\"%s\",\"node_list\":["
		 "{\"node_addr\":\"127.0.0.1\",\"ranks\":[{\"rank_id\":\"0\"}]},"
		 "{\"node_addr\":\"127.0.0.2\",\"ranks\":[{\"rank_id\":\"1\"}]}],"
		 "\"status\":\"completed\",\"version\":\"1.1\"}",
		 more, region_name);
	return table;
}

/* The same with one node, which has the entries in @ranks. */
static inline const char *table_of(const char *ranks)
{
	static char table[1024];

	snprintf(table, sizeof(table),
		 "{\"version\": \"1.1\", \"status\": \"completed\", \"collective_id\": \"%s\",\n"
		 " \"node_list\": [{\"node_addr\": \"127.0.0.1\", \"ranks\": [%s]}]}",
		 region_name, ranks);
	return table;
}

/* Three ranks, whose connections share their completion queues. */
static inline const char *table_at_one_ip(void)
{
	return table_of(
		"{\"rank_id\": \"0\", \"port\": \"7000\"}, {\"rank_id\": \"1\", \"port\": \"7001\"},"
		"{\"rank_id\": \"2\", \"port\": \"7002\"}");
}

/* Save a table in the scratch folder, and give its address, as from text(). */
static inline const char *saved(const char *suffix, const void *table, size_t bytes)
{
	const char *path = scratch_path(text("%s-%s", region_name, suffix));
	FILE *file = fopen(path, "we");

	CHECK(file);
	CHECK_EQ(fwrite(table, 1, bytes, file), bytes);
	CHECK_EQ(fclose(file), 0);
	return text("hccl:%s", path);
}

static inline void *comm_on(const char *table, int rank)
{
	void *comm = NULL;

	CHECK_EQ(HcclInitComm(table, rank, &(struct attributes){}, &comm), 0);
	CHECK(comm);
	return comm;
}

#endif /* SELFTESTS_HCCD_H */
