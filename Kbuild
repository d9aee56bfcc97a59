# SPDX-License-Identifier: GPL-2.0

obj-m := shmbell.o shmbell_device.o
obj-$(if $(CONFIG_PCI_MSI),m) += shmbell_ivshmem.o
obj-$(if $(CONFIG_OF_RESERVED_MEM),m) += shmbell_dt.o

shmbell-y := $(addprefix kmod/,bell.o eventfd.o main.o netlink.o observer.o parcel.o pool.o \
	quota.o ram.o rank.o region.o)
shmbell-$(CONFIG_DMA_SHARED_BUFFER) += kmod/dmabuf.o
shmbell_device-y := $(addprefix kmod/device/,device.o header.o node.o run.o)
shmbell_ivshmem-y := kmod/device/ivshmem.o
shmbell_dt-y := kmod/device/dt.o kmod/device/mailbox.o
ccflags-y := -I$(src)/uapi -I$(src)/kmod

# Vendors backport, so look at what the kernel has and not at its version. See kmod/compat.h.
shmbell_exports = $(shell grep -qw $(1) $(objtree)/Module.symvers && echo -DHAVE_$(1) | tr a-z A-Z)
shmbell_declares = $(shell grep -q '$(2)' $(srctree)/include/linux/$(1) && echo -DHAVE_$(3))

ccflags-y += $(foreach symbol,close_fd eventfd_ctx_do_read memfd_pin_folios receive_fd \
	sg_alloc_table_from_pages_segment vma_set_file, \
	$(call shmbell_exports,$(symbol)))
ccflags-y += $(call shmbell_declares,eventfd.h,void eventfd_signal\>,VOID_EVENTFD_SIGNAL)
ccflags-y += $(call shmbell_declares,mm.h,void vm_flags_set,VM_FLAGS_SET)
ccflags-y += $(call shmbell_declares,fs.h,\*mmap_prepare,MMAP_PREPARE)
ccflags-y += $(call shmbell_declares,file.h,int receive_fd.struct file .file. int __user,RECEIVE_FD_UFD)
