# SPDX-License-Identifier: GPL-2.0

obj-m := shmbell.o
shmbell-y := $(addprefix kmod/,bell.o eventfd.o main.o netlink.o observer.o \
	quota.o ram.o rank.o region.o)
ccflags-y := -I$(src)/uapi
