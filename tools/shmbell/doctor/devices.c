// SPDX-License-Identifier: MIT
/* The devices and their nodes. One that is out of reach is no fault, since each is granted alone. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"

struct line {
	char text[256];
};

/* The first line of @folder/@name, or nothing. */
static struct line read_line(const char *folder, const char *name)
{
	struct line line = { "" };
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, "re");
	if (!file)
		return line;
	if (fgets(line.text, sizeof(line.text), file))
		line.text[strcspn(line.text, "\n")] = '\0';
	fclose(file);
	return line;
}

static void report_node(const char *node, const char *addresses)
{
	int fd = open(node, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK), error = errno;

	if (fd >= 0) {
		finding("device", VERDICT_OK, "%s grants %s", node, addresses);
		close(fd);
		return;
	}
	finding("device", VERDICT_NOTE, "user %u cannot open %s, which grants %s: %s", geteuid(),
		node, addresses, strerror(error));
	if (error == EACCES)
		fix("install 70-shmbell.rules, which gives it to the group shmbell, and add the user "
		    "to that group");
	else
		fix("start the container with --device %s; a systemd unit takes DeviceAllow=",
		    node);
}

static void check_listed(const char *folder)
{
	struct line label = read_line(folder, "label");
	char node[PATH_MAX], addresses[3 * sizeof(label)];

	if (!*label.text)
		label = read_line(folder, "header_label");
	snprintf(node, sizeof(node), "/dev%s", strrchr(folder, '/'));
	snprintf(addresses, sizeof(addresses), "device:%s%s%s", read_line(folder, "name").text,
		 *label.text ? " or device:" : "", label.text);
	report_node(node, addresses);
}

static void check_unlisted(const char *node)
{
	report_node(node, "a device");
}

static void check_bound(const char *folder)
{
	struct line alias = read_line(folder, "modalias");
	const char *driver = NULL;
	char link[PATH_MAX];

	if (strstr(alias.text, "pci:v00001AF4d00001110"))
		driver = "shmbell_ivshmem";
	else if (strstr(alias.text, "Cshmbell,region"))
		driver = "shmbell_dt";
	snprintf(link, sizeof(link), "%s/driver", folder);
	if (!driver || !access(link, F_OK))
		return;
	finding("device", VERDICT_NOTE, "%s has no driver", strrchr(folder, '/') + 1);
	fix("as root, run 'modprobe %s'; if that is loaded, the kernel's log says why it refused",
	    driver);
}

/* Says whether @pattern matched anything. */
static bool check_each(const char *pattern, void (*check)(const char *path))
{
	glob_t paths = { 0 };
	bool any = !glob(pattern, GLOB_BRACE, NULL, &paths);

	for (size_t i = 0; i < paths.gl_pathc; i++)
		check(paths.gl_pathv[i]);
	globfree(&paths);
	return any;
}

void check_devices(void)
{
	if (!check_each("/sys/class/shmbell/*", check_listed))
		check_each("/dev/shmbell-*", check_unlisted);
	check_each("/sys/bus/{pci,platform}/devices/*", check_bound);
}
