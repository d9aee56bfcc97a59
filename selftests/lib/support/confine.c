// SPDX-License-Identifier: MIT
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "case.h"
#include "check.h"
#include "confine.h"
#include "ranks.h"

#define MAX_FILTERED 16

bool module_loaded(void)
{
	return !access("/sys/module/shmbell", F_OK);
}

static void try_unshare(int flags)
{
	board->value[0] = !unshare(flags);
}

bool can_unshare(int flags)
{
	reap(start(try_unshare, flags));
	return atomic_exchange(&board->value[0], 0);
}

void mount_empty(const char *path)
{
	SYS(unshare(CLONE_NEWNS));
	SYS(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	SYS(mount("none", path, "tmpfs", 0, NULL));
}

void mount_only_node(const char *from, const char *path, mode_t mode)
{
	struct stat node;

	SYS(stat(from, &node));
	mount_empty("/dev");
	SYS(mknod(path, S_IFCHR, node.st_rdev));
	SYS(chmod(path, mode));
}

void private_device_node(mode_t mode)
{
	mount_only_node(DEVICE_NODE, DEVICE_NODE, mode);
}

void become(uid_t uid, gid_t gid, gid_t extra_gid)
{
	if (scheme_is("kernel:"))
		private_device_node(0666);
	SYS(setgroups(1, &extra_gid));
	SYS(setgid(gid));
	SYS(setuid(uid));
	/* As after an exec, the process's files in /proc are then the new user's. */
	SYS(prctl(PR_SET_DUMPABLE, 1));
}

void filter_calls(const int *calls, uint32_t listed_action, uint32_t other_action)
{
	struct sock_filter code[2 * MAX_FILTERED + 2] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	};
	struct sock_fprog program = { .len = 1, .filter = code };

	for (int i = 0; calls[i] >= 0; i++) {
		CHECK(i < MAX_FILTERED);
		code[program.len++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], 0, 1);
		code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, listed_action);
	}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, other_action);
	SYS(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	SYS(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void on_system_call(int number, siginfo_t *info, void *context)
{
	board->value[0] = info->si_syscall + 1;
	syscall(SYS_exit_group, 0);
}

void forbid_system_calls(void)
{
	/* Not every machine's clock works in the vDSO. The memory calls are a sanitizer's. */
	static const int allowed[] = { SYS_exit_group,
				       SYS_clock_gettime,
				       SYS_rt_sigprocmask,
				       SANITIZED ? SYS_mmap : -1,
				       SYS_munmap,
				       SYS_madvise,
				       -1 };
	struct sigaction action = { .sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO };

	SYS(sigaction(SIGSYS, &action, NULL));
	filter_calls(allowed, SECCOMP_RET_ALLOW, SECCOMP_RET_TRAP);
}

void use_one_cpu(void)
{
	cpu_set_t cpus;
	int first = 0;

	SYS(sched_getaffinity(0, sizeof(cpus), &cpus));
	while (!CPU_ISSET(first, &cpus))
		first++;
	CPU_ZERO(&cpus);
	CPU_SET(first, &cpus);
	SYS(sched_setaffinity(0, sizeof(cpus), &cpus));
}
