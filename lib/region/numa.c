// SPDX-License-Identifier: MIT
#include "region/numa.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/huge.h"

#define MAX_NODES 1024 /* in any configuration of Linux */
#define MASK_BITS (MAX_NODES + 1UL) /* the calls ignore the last bit */
#define WORD_BITS (8 * sizeof(unsigned long))

struct policy {
	int mode;
	unsigned long nodes[MAX_NODES / WORD_BITS];
};

static bool has_node(const struct policy *policy, unsigned int node)
{
	return node < MAX_NODES && policy->nodes[node / WORD_BITS] >> node % WORD_BITS & 1;
}

/* The kernel refuses a mask that is too short for all nodes. A sandbox refuses with another error. */
static bool several_nodes(void)
{
	unsigned long word[2];

	return syscall(SYS_get_mempolicy, NULL, word, 1UL, NULL, 0UL) && errno == EINVAL;
}

/* Where the calling thread's own new pages would go. */
static bool find_policy(struct policy *policy)
{
	unsigned int local;

	if (getcpu(NULL, &local) ||
	    syscall(SYS_get_mempolicy, &policy->mode, policy->nodes, MASK_BITS, NULL, 0UL))
		return false;
	if (policy->mode == MPOL_DEFAULT || policy->mode == MPOL_LOCAL) {
		if (syscall(SYS_get_mempolicy, NULL, policy->nodes, MASK_BITS, NULL,
			    (unsigned long)MPOL_F_MEMS_ALLOWED))
			return false;
		/* A mere preference keeps a huge page whole if the node has none to give. */
		policy->mode = has_node(policy, local) ? MPOL_PREFERRED : MPOL_BIND;
	} else if (policy->mode != MPOL_BIND) {
		return true;
	}
	if (has_node(policy, local)) {
		memset(policy->nodes, 0, sizeof(policy->nodes));
		policy->nodes[local / WORD_BITS] = 1UL << local % WORD_BITS;
	}
	return true;
}

/* A read would also map the neighbours, which may be another rank's, and so keep them in place. */
static void touch(volatile char *page)
{
	fetch_add(page, 0);
}

/*
 * The kernel moves only pages that we have touched. Touching a small one may mean zeroing it, so the
 * first page of each stretch speaks for the rest. Gives whether any is out of place.
 */
static bool touch_misplaced(const struct policy *policy, char *start, size_t bytes)
{
	size_t page = (size_t)getpagesize();
	bool any = false;

	for (size_t first = 0; first < bytes; first += HUGE_PAGE) {
		unsigned int node;

		touch(start + first);
		if (syscall(SYS_get_mempolicy, &node, NULL, 0UL, start + first,
			    (unsigned long)(MPOL_F_NODE | MPOL_F_ADDR)) ||
		    has_node(policy, node))
			continue;
		for (size_t at = first; at < min_u64(first + HUGE_PAGE, bytes); at += page)
			touch(start + at);
		any = true;
	}
	return any;
}

static long bind_pages(char *start, size_t bytes, const struct policy *policy, unsigned int flags)
{
	return syscall(SYS_mbind, start, bytes, (unsigned long)policy->mode, policy->nodes,
		       MASK_BITS, flags);
}

/* The boundary between pages that is nearest to @offset. */
static uint64_t nearest_boundary(uint64_t region_bytes, uint64_t offset)
{
	uint64_t page = suits_huge_pages(region_bytes) ? HUGE_PAGE : (uint64_t)getpagesize();
	uint64_t behind = (region_bytes - offset + page / 2) / page * page;

	return region_bytes - min_u64(behind, region_bytes);
}

void numa_move_here(const struct region *region, uint64_t offset, uint64_t bytes)
{
	uint64_t first = nearest_boundary(region->shape.bytes, offset);
	size_t length = nearest_boundary(region->shape.bytes, offset + bytes) - first;
	char *start = (char *)region->memory + first;
	struct policy policy = { 0 };

	if (!length || !several_nodes() || !find_policy(&policy) ||
	    !touch_misplaced(&policy, start, length))
		return;
	/* It takes CAP_SYS_NICE to move the pages that a peer has touched. */
	if (bind_pages(start, length, &policy, MPOL_MF_MOVE_ALL) && errno == EPERM)
		bind_pages(start, length, &policy, MPOL_MF_MOVE);
	/* A memfd would keep the policy for every rank, and the kernel's balancing would keep off. */
	bind_pages(start, length, &(struct policy){ .mode = MPOL_DEFAULT }, 0);
}
