# The settings, functions and rules that all the workflows share.
# The shell commands keep to what both Linux and macOS have, or fall back to that.

ifeq ($(filter grouped-target,$(.FEATURES)),)
$(error this workflow needs GNU Make 4.3 or later, and this is $(MAKE_VERSION); get a newer one from your package manager or conda-forge)
endif

# The first word of MAKEFLAGS holds the flags of one letter, until more flags are added below.
is_silent := $(findstring s,$(firstword -$(MAKEFLAGS)))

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
# $(call quote,TEXT) is TEXT as one word for the shell.
quote = '$(subst ','\'',$1)'
# $(call differs,A,B) is empty if A and B are the same text.
differs = $(or $(subst x$1,,x$2),$(subst x$2,,x$1))
# $(call home,PATH) expands a leading ~/, which some shells leave as it is in DATA=~/folder.
home = $(if $(filter ~/%,$(firstword $1)),$(HOME)$(subst :~,,:$1),$1)
file_argument = $(call quote,$(call home,$1))
# $(call option,FLAG,VALUE) is the flag with its quoted value, or nothing if VALUE is empty.
option = $(if $2,$1 $(call file_argument,$2))
# $(call arch,NAME) and $(call suffixes,NAME) are the parts of a model's name, such as dain-final or fv-s3c-6.
name_parts = $(patsubst fv_%,fv-%,$(subst -, ,$(patsubst fv-%,fv_%,$1)))
arch = $(firstword $(name_parts))
suffixes = $(wordlist 2,9,$(name_parts))
pipelines := $(dir $(lastword $(MAKEFILE_LIST)))
data := $(call file_argument,$(DATA))

# OUT is part of every rule's name, where neither Make nor the shell can quote anything.
override OUT := $(call home,$(OUT))
ifneq ($(words $(OUT)),1)
$(error Make cannot build in a folder with a space in its name; give another OUT=...)
endif
special := \# : ; , = % $$ * ? [ ] ( ) { } < > | & ! ' " ` \$(strip)
special_in_out := $(strip $(foreach character,$(special),$(findstring $(character),$(OUT))) \
	$(if $(filter -% ~%,$(OUT)),a leading - or ~))
ifneq ($(special_in_out),)
$(error Make cannot build in a folder with $(special_in_out) in its name; give another OUT=...)
endif

# A state is a checksum of files' sizes and dates. Unlike a prerequisite, it also notices a file that is removed, or
# replaced by an older one.
# $(call state_of,QUOTED_PATH) is the state of a file, or of all the files in a folder.
state_of = $(shell $(SHELL) $(pipelines)folder-state.sh $1 $(wildcard $(OUT)) | LC_ALL=C sort | cksum)
# $(call input_state,QUOTED_PATH) is the state of a folder, or of a manifest and the photos that it lists.
input_state = $(call state_of,$1) $(shell test ! -f $1 || $(MATCLI) info $1 | cksum)
# $(call files_state,SHELL_WORDS) is the state of the input files that the words name, with the sources of any VRT.
files_state = $(if $(strip $1),$(shell $(SHELL) $(pipelines)files-state.sh $(call quote,$(MATCLI)) $1 | cksum))

# $(step) begins a recipe. It prints the target's name, or with VERBOSE=yes lets Make print the command.
step = $(if $(filter yes,$(VERBOSE)),,@$(if $(is_silent),,echo making $@ &&))

# A recipe starts matcli as $(light) or as $(heavy). Under -j, light recipes share the cores and hold a shared lock.
# A heavy one takes the lock exclusively, and so waits until it has all the cores.
CORES := $(or $(THREADS),$(SLURM_CPUS_PER_TASK),$(shell nproc 2> /dev/null || getconf _NPROCESSORS_ONLN))
flock := $(shell type flock > /dev/null 2>&1 && echo flock || echo $(SHELL) $(pipelines)flock.sh)
jobs = $(if $(filter -j,$(MAKEFLAGS)),$(CORES),$(or $(patsubst -j%,%,$(filter -j%,$(MAKEFLAGS))),1))
lock = $(if $(call differs,$(jobs),1),$(flock) $1 $(OUT)/.settings)
share = $(shell echo $$(( $(CORES) > $(jobs) ? $(CORES) / $(jobs) : 1 )))
# With a LAUNCHER, the scheduler decides what runs when, and on how many cores.
launch = $(strip $(step) $(or $(LAUNCHER),OMP_NUM_THREADS=$(share) $(call lock,-s)))
launch_heavy = $(strip $(step) $(if $(LAUNCHER),$(or $(HEAVY_LAUNCHER),$(LAUNCHER)),OMP_NUM_THREADS=$(CORES) $(call lock,-x)))
light = $(launch) $(MATCLI)
heavy = $(launch_heavy) $(MATCLI)
# $(call script,COMMANDS) launches several commands as one light step.
script = $(launch) $(SHELL) -e -o pipefail -c $(call quote,$1)
# $(call piped,STAGE,STAGE) does so for two stages in a pipe.
piped = $(call script,$(MATCLI) $1 | $(MATCLI) $2)

# $(settings)/NAME/A/B holds the text of $(call setting.NAME,A,B), and is rewritten only when that text changes.
# A target that depends on this file is therefore rebuilt when its settings or the state of its inputs change.
settings := $(OUT)/.settings
setting_of = $(strip $(call setting.$(word 1,$1),$(word 2,$1),$(word 3,$1),$(word 4,$1)))
setting = $(call setting_of,$(subst /, ,$1))
.PRECIOUS: $(settings)/%
$(settings)/%: $$(if $$(call differs,$$(strip $$(file <$$@)),$$(strip = $$(call setting,$$*))),FORCE)
	@mkdir -p $(@D) && printf '= %s\n' $(call quote,$(call setting,$*)) > $@
