# Compares learned and hand-crafted features on a set of photos, as in the tables of Li and Fritz.
# Usage: make -f s3c.mk DATA=fmd/
# The settings are listed in docs/coding.md.

OUT ?= out/s3c
METHODS ?= lbp lbp-uniform lbp-rotation lbp-both lqp texton mlbp kmeans autoencoder sparse s3c s4c ms4c ms4c-colour
PATCH_SIZES ?= 6 12 24
CLASSIFIERS ?= linear exp-chi2
SPLITS ?= 0 1 2 3 4
DICTIONARY ?= split
SHARDS ?= 1

include $(dir $(lastword $(MAKEFILE_LIST)))common.mk

data_state := $(call input_state,$(data))
other_data := $(if $(filter-out split shared,$(DICTIONARY)),$(call file_argument,$(DICTIONARY)))
other_state := $(if $(other_data),$(call input_state,$(other_data)))
encoder_state := $(call files_state,$(CODING_FLAGS) $(TRAIN_FLAGS))
classifier_state := $(call files_state,$(CLASSIFIER_FLAGS) $(TRAIN_FLAGS))
published := --published $(pipelines)s3c-$(or $(PUBLISHED),titles).csv

# A method's name is its architecture, followed by a patch size or any of these suffixes, as in s3c-12 or lbp-uniform.
flags.uniform := --pattern uniform
flags.rotation := --pattern rotation
flags.both := --pattern both
flags.colour := --colour
flags.signed := --signed
flags.mean := --pooling mean
# These methods get a row of the table for each of the PATCH_SIZES.
sized := kmeans autoencoder sparse s3c
rows := $(foreach method,$(METHODS),$(if $(filter $(sized),$(method)),$(PATCH_SIZES:%=$(method)-%),$(method)))
learns = $(filter-out lbp mlbp,$(arch))
encoder = --arch $(arch) $(foreach word,$(suffixes),$(or $(flags.$(word)),--patch-size $(word))) \
	$(if $(learns),$(call option,--atoms,$(ATOMS)) $(CODING_FLAGS)) $(TRAIN_FLAGS) --seed $(SEED)
splitting = --resplit $(or $(SPLIT_FLAGS.$1),--test 0.5 --seed $1)
# A Fisher vector has negative entries, which the chi-squared kernel cannot take.
classifiers = $(filter-out $(if $(filter fv-s3c,$(arch)),exp-chi2),$(CLASSIFIERS))
classifier = --classifier $1 $(CLASSIFIER_FLAGS) $(TRAIN_FLAGS) --seed $(SEED)

# $(call source,METHOD,SPLIT) names the photos that the method's dictionary learns from.
source = $(if $(learns),$(if $(other_data),other,$(if $(filter shared,$(DICTIONARY)),shared,$2)),all)
shards := $(shell seq 0 $$(( $(SHARDS) - 1 )))
features = $(shards:%=$(OUT)/features/$1.$2.%.npz)

setting.index = $(data) $(data_state)
setting.other = $(other_data) $(other_state)
setting.split = $(splitting)
setting.splits = $(SPLITS)
setting.encoder = $(encoder) $(encoder_state)
setting.shards = $(SHARDS)
setting.classifier = $(classifier) $(DICTIONARY) $(classifier_state)
setting.table = $(rows) $(CLASSIFIERS) $(published)

$(OUT)/photos/all.csv: $(settings)/index
	$(light) index $(data) -o $@

$(OUT)/photos/other.csv: $(settings)/other
	$(light) index $(other_data) -o $@

$(SPLITS:%=$(OUT)/photos/%.csv): $(OUT)/photos/%.csv: $(OUT)/photos/all.csv $(settings)/split/%
	$(light) split $< $(call splitting,$*) -o $@

# Keep the rows that are on the same side in every split. `train` then reads only photos that no split tests on.
$(OUT)/photos/shared.csv: $(SPLITS:%=$(OUT)/photos/%.csv) $(settings)/splits
	$(step) awk '++seen[$$0] == ARGC - 1' $(filter %.csv,$^) > $@.partial && mv $@.partial $@

# $(call encoder_rules,METHOD,SOURCE)
define encoder_rules
$(OUT)/dictionaries/$1.$2.safetensors: $(OUT)/photos/$2.csv $(settings)/encoder/$1
	$$(heavy) train $$< $$(call encoder,$1) --classifier none -o $$@

$(features): $(OUT)/features/$1.$2.%.npz: $(OUT)/dictionaries/$1.$2.safetensors $(OUT)/photos/all.csv $(settings)/shards
	$$(if $$(word 2,$(shards)),$$(light),$$(heavy)) features $(OUT)/photos/all.csv -m $$< --shard $$*/$(SHARDS) -o $$@
endef

# $(call classifier_rules,METHOD,SOURCE,SPLIT,CLASSIFIER)
# The features are split quietly, because the split of the photos has given the same notes.
define classifier_rules
$(OUT)/models/$1.$4.$3.safetensors: $(features) $(settings)/split/$3 $(settings)/classifier/$4 \
		| $(OUT)/photos/$3.csv
	$$(call piped,split -q $(features) $$(call splitting,$3),train - $$(call classifier,$4) \
		-m $(OUT)/dictionaries/$1.$2.safetensors -o $$@)

$(OUT)/predictions/$1.$4.$3.csv: $(OUT)/models/$1.$4.$3.safetensors
	$$(call piped,split -q $(features) $$(call splitting,$3),predict - -m $$< --split test -o $$@)
endef

$(foreach row,$(rows),$(foreach from,$(sort $(foreach split,$(SPLITS),$(call source,$(row),$(split)))), \
	$(eval $(call encoder_rules,$(row),$(from)))))
$(foreach row,$(rows),$(foreach split,$(SPLITS),$(foreach name,$(call classifiers,$(row)), \
	$(eval $(call classifier_rules,$(row),$(call source,$(row),$(split)),$(split),$(name))))))

metrics := $(foreach row,$(rows),$(patsubst %,$(OUT)/metrics/$(row).%.json,$(call classifiers,$(row))))
$(metrics): $(OUT)/metrics/%.json: $(foreach split,$(SPLITS),$(OUT)/predictions/%.$(split).csv) $(settings)/splits
	$(light) evaluate $(filter %.csv,$^) -o $@

$(OUT)/table.md: $(metrics) $(settings)/table
	$(light) table $(metrics) $(published) -o $@
	@cat $@

all: $(OUT)/table.md
