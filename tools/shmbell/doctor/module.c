// SPDX-License-Identifier: MIT
/* The module, its node, who may open that, and the caps. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/major.h>
#include <linux/shmbell.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "doctor.h"

#define NODE "/dev/shmbell"
#define PARAMETERS "/sys/module/shmbell/parameters"

/* The module's minor number, or -1 if neither /sys nor /proc shows it. */
static int find_minor(void)
{
	char line[128];
	uint64_t number;
	int found = -1;
	FILE *misc;

	if (read_number("/sys/class/misc/shmbell", "uevent", "MINOR=", &number))
		return (int)number;
	misc = fopen("/proc/misc", "re");
	if (!misc)
		return -1;
	while (found < 0 && fgets(line, sizeof(line), misc))
		if (strstr(line, " shmbell\n"))
			found = (int)strtol(line, NULL, 10);
	fclose(misc);
	return found;
}

/* As the library decides it. */
static bool names_mean_kernel(void)
{
	char address[SHMBELL_ADDRESS_BYTES];

	return !shmbell_resolve("doctor", address, sizeof(address)) &&
	       !strncmp(address, "kernel:", strlen("kernel:"));
}

static void fix_node(const char *first, int number)
{
	fix("as root, run: %smknod -m 660 " NODE
	    " c %d %d; or start the container with --device " NODE,
	    first, MISC_MAJOR, number);
}

static bool check_node(int number, struct stat *node)
{
	if (stat(NODE, node)) {
		finding("node", VERDICT_FAULT, NODE " is missing: %s", strerror(errno));
		fix_node("", number);
		return false;
	}
	if (!S_ISCHR(node->st_mode) ||
	    (number >= 0 && node->st_rdev != makedev(MISC_MAJOR, number))) {
		finding("node", VERDICT_FAULT, NODE " is %s",
			S_ISCHR(node->st_mode) ? "another device, perhaps from an earlier load" :
						 "not a character device");
		if (number >= 0)
			fix_node("rm " NODE " && ", number);
		else
			fix("as root, run: rm " NODE);
		return false;
	}
	finding("node", VERDICT_OK, NODE " is device %u:%u", major(node->st_rdev),
		minor(node->st_rdev));
	return true;
}

static void fix_rule(void)
{
	fix("give it to a group: as root, put KERNEL==\"shmbell\", GROUP=\"shmbell\", MODE=\"0660\" "
	    "in /etc/udev/rules.d/70-shmbell.rules, and run: groupadd --system shmbell; "
	    "usermod -aG shmbell USER; udevadm trigger --name-match=shmbell");
}

static void report_denial(int error, const struct stat *node)
{
	const struct group *group = getgrgid(node->st_gid);
	struct statvfs mount;

	finding("permissions", VERDICT_FAULT,
		"user %u cannot open " NODE ", of user %u and group %u with mode %04o: %s",
		geteuid(), node->st_uid, node->st_gid, node->st_mode & 0777, strerror(error));
	if (error == EPERM)
		fix("allow the device in this cgroup: --device " NODE " for a container, "
		    "DeviceAllow=" NODE " for a systemd unit");
	else if (!statvfs(NODE, &mount) && (mount.f_flag & ST_NODEV))
		fix("its file system is mounted with nodev; as root, run: mount -o remount,dev /dev");
	else if (error != EACCES || !faccessat(AT_FDCWD, NODE, R_OK | W_OK, AT_EACCESS))
		fix("the mode admits this user, so look at the kernel's log and the security policy");
	else if (!node->st_gid || (node->st_mode & 0060) != 0060)
		fix_rule();
	else
		fix("add the user to group %u%s%s with usermod -aG, and log in again", node->st_gid,
		    group ? ", " : "", group ? group->gr_name : "");
}

/* From nine tenths on, a cap is worth a note. */
static void check_caps(const struct shmbell_ioc_info *info)
{
	uint64_t room = info->max_bytes > info->used_bytes ? info->max_bytes - info->used_bytes : 0;
	bool tight = room < LITTLE_BYTES || room <= info->max_bytes / 10;

	finding("user-bytes", tight ? VERDICT_NOTE : VERDICT_OK,
		"this user's regions take %s of the module's cap of %s",
		cli_format_size(info->used_bytes).text, cli_format_size(info->max_bytes).text);
	if (tight)
		fix("end groups that 'shmbell list' shows, or as root raise " PARAMETERS
		    "/max_user_bytes");

	tight = info->used_regions >= info->max_regions - info->max_regions / 10;
	finding("user-regions", tight ? VERDICT_NOTE : VERDICT_OK,
		"this user has %u of the module's cap of %u regions", info->used_regions,
		info->max_regions);
	if (tight)
		fix("end groups that 'shmbell list' shows, or as root raise " PARAMETERS
		    "/max_user_regions");
}

static bool check_access(const struct stat *node)
{
	struct shmbell_ioc_info info = { .size = sizeof(info) };
	int fd = open(NODE, O_RDWR | O_CLOEXEC);

	if (fd < 0) {
		report_denial(errno, node);
		return false;
	}
	if (node->st_mode & S_IWOTH) {
		finding("permissions", VERDICT_NOTE,
			"every user may open " NODE " and reserve memory");
		fix_rule();
	} else {
		finding("permissions", VERDICT_OK, "user %u may open " NODE, geteuid());
	}
	/* If this fails, so does the trial, which says why. */
	if (!ioctl(fd, SHMBELL_IOC_INFO, &info))
		check_caps(&info);
	close(fd);
	return true;
}

bool check_module(void)
{
	int number = find_minor();
	struct stat node;

	/* With /sys and /proc hidden, a node that opens is all there is to see of the module. */
	if (number >= 0 || (names_mean_kernel() && !stat(NODE, &node) && S_ISCHR(node.st_mode))) {
		finding("module", VERDICT_OK, "loaded; a plain NAME means kernel:NAME");
	} else {
		finding("module", VERDICT_NOTE, "not loaded; memfd: works without it");
		fix("for kernel:, which reaches other containers, install shmbell-dkms and as root "
		    "run 'modprobe shmbell'; or 'make module' and 'insmod build/shmbell.ko'");
		/* A stray file in the node's place is taken for the module. */
		if (!names_mean_kernel())
			return false;
	}
	return check_node(number, &node) && check_access(&node);
}
