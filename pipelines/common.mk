# What the workflows share.

ifeq ($(filter grouped-target,$(.FEATURES)),)
$(error this workflow needs GNU Make 4.3 or later, and this is $(MAKE_VERSION); get a newer one from your package manager or conda-forge)
endif

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
MAKEFLAGS += --no-builtin-rules --no-builtin-variables
.DELETE_ON_ERROR:
.SECONDEXPANSION:
.PHONY: all FORCE
all:

MATCLI ?= matcli
SEED ?= 0

ifeq ($(strip $(DATA)),)
$(error give the data folder as DATA=...)
endif

comma := ,
quote = '$(subst ','\'',$1)'
differs = $(or $(subst x$1,,x$2),$(subst x$2,,x$1))
# A shell leaves the tilde in DATA=~/folder to the program.
home = $(if $(filter ~/%,$(firstword $1)),$(HOME)$(subst :~,,:$1),$1)
file_argument = $(call quote,$(call home,$1))
option = $(if $2,$1 $(call file_argument,$2))
pipelines := $(dir $(lastword $(MAKEFILE_LIST)))
data := $(call file_argument,$(DATA))

# OUT is part of every rule's name, where neither Make nor the shell can quote anything.
override OUT := $(call home,$(OUT))
ifneq ($(words $(OUT)),1)
$(error Make cannot build in a folder with a space in its name; give another OUT=...)
endif
special := \# : ; , = % $$ * ? [ ] ( ) { } < > | & ! ' " ` \$(strip)
special_in_out := $(strip $(foreach one,$(special),$(findstring $(one),$(OUT))) $(if $(filter -% ~%,$(OUT)),a leading - or ~))
ifneq ($(special_in_out),)
$(error Make cannot build in a folder with $(special_in_out) in its name; give another OUT=...)
endif

# Changes whenever a file in or at the quoted path is added, changed or removed, whatever its date.
state_of = $(shell find -L $1 $(if $(wildcard $(OUT)),-samefile $(OUT) -prune -o) -type f ! -name '.*' \
	-printf '%P %s %T@\n' | LC_ALL=C sort | cksum)
# The same for a folder, or for a manifest and the photos that it lists.
input_state = $(call state_of,$1) $(shell test ! -f $1 || $(MATCLI) info $1 | cksum)
# Changes with any file that these shell words name as an input, and with the sources of a VRT among them.
files_state = $(if $(strip $1),$(shell $(SHELL) $(pipelines)files-state.sh $(call quote,$(MATCLI)) $1 | cksum))

# Under -j, light recipes share the cores. A heavy one waits until it has them all.
CORES := $(or $(THREADS),$(SLURM_CPUS_PER_TASK),$(shell nproc))
jobs = $(if $(filter -j,$(MAKEFLAGS)),$(CORES),$(or $(patsubst -j%,%,$(filter -j%,$(MAKEFLAGS))),1))
turn = $(if $(call differs,$(jobs),1),flock $1 $(OUT)/.settings)
share = $(shell echo $$(( $(CORES) > $(jobs) ? $(CORES) / $(jobs) : 1 )))
light = $(strip OMP_NUM_THREADS=$(share) $(call turn,--shared) $(MATCLI))
heavy = $(strip OMP_NUM_THREADS=$(CORES) $(call turn,--exclusive) $(MATCLI))
# For the cheaper stage of a pipe, which runs in the turn of the other.
beside = OMP_NUM_THREADS=$(share) $(MATCLI)
ifdef LAUNCHER
# The scheduler decides what runs when, and on how many cores.
light = $(LAUNCHER) $(MATCLI)
heavy = $(or $(HEAVY_LAUNCHER),$(LAUNCHER)) $(MATCLI)
endif

# $(settings)/NAME/A/B holds the text of $(call setting.NAME,A,B), and is rewritten only when that text changes.
settings := $(OUT)/.settings
setting_of = $(strip $(call setting.$(word 1,$1),$(word 2,$1),$(word 3,$1),$(word 4,$1)))
setting = $(call setting_of,$(subst /, ,$1))
.PRECIOUS: $(settings)/%
$(settings)/%: $$(if $$(call differs,$$(strip $$(file <$$@)),$$(strip = $$(call setting,$$*))),FORCE)
	@mkdir -p $(@D) && printf '= %s\n' $(call quote,$(call setting,$*)) > $@
