# Trains models on pairs of views, compares them in a table, and draws a texture manifold.
# Usage: make -f gtos.mk DATA=gtos/
# The settings are listed in docs/angular.md.

OUT ?= out/gtos
FOLDS ?= 1
MODELS ?= cnn dep dain tean
MULTIVIEW ?= single voting pooling
VIEWS ?= 4
MANIFOLD ?= $(lastword $(MODELS))

include $(dir $(lastword $(MAKEFILE_LIST)))common.mk

data_state := $(call input_state,$(data))
train_state := $(call files_state,$(TRAIN_FLAGS))
# $(call at,FOLD) is the folder of a fold's files.
at = $(OUT)/fold$1

# A folder is split by its official lists. A manifest keeps its own split, or is cut into five folds if it has none.
# SPLIT_FLAGS.<fold> overrides both.
is_manifest := $(shell test -f $(data) && echo yes)
is_unsplit := $(if $(is_manifest),$(shell $(MATCLI) info $(data) | grep -F '"splits": {}'))
listing = $(if $(SPLIT_FLAGS.$1)$(is_unsplit),split $(data) --resplit $(or $(SPLIT_FLAGS.$1),--folds 5 --fold $1) \
	--seed $(SEED),index $(data) $(if $(is_manifest),,--fold $1) $(INDEX_FLAGS))

# A model's name is its architecture, followed by any of these suffixes, as in dain-final.
flags.final := --fusion final
flags.intermediate := --fusion intermediate
flags.max := --combine max
flags.offset := --stream offset
flags.diff := --stream diff
# The thesis compares its networks on MobileNetV2. A probe keeps the default encoder, which is what makes it accurate.
backbone = $(or $(BACKBONE),$(if $(filter-out probe,$(arch)),mobilenetv2_100.ra_in1k))
train = --arch $(arch) \
	$(foreach word,$(suffixes),$(or $(flags.$(word)),$(error MODELS: $1 has the unknown part $(word)))) \
	$(if $(filter single,$2),,--multiview $2 --views $(VIEWS)) $(addprefix --backbone ,$(backbone)) \
	$(call option,--size,$(SIZE)) --seed $(SEED) $(TRAIN_FLAGS)
predict = --split test $(if $(filter single,$1),,--multiview $1 --views $(VIEWS)) $(PREDICT_FLAGS)
# Voting needs no model of its own: it uses the one trained on single views.
trained_for = $(if $(filter voting,$1),single,$1)

setting.index = $(listing) $(data_state) $(call files_state,$(INDEX_FLAGS))
setting.diffimg = $(DIFF_FLAGS)
setting.train = $(train) $(train_state)
setting.predict = $(predict) $(call files_state,$(PREDICT_FLAGS))
setting.folds = $(FOLDS)
setting.table = $(MODELS) $(MULTIVIEW)
setting.manifold = $(MANIFOLD) $(firstword $(FOLDS)) $(SEED) $(MANIFOLD_FLAGS) $(call files_state,$(MANIFOLD_FLAGS))

$(FOLDS:%=$(call at,%)/index.csv): $(call at,%)/index.csv: $(settings)/index/%
	$(light) $(call listing,$*) -o $@

$(FOLDS:%=$(call at,%)/pairs.csv): $(call at,%)/pairs.csv: $(call at,%)/index.csv $(settings)/diffimg
	$(heavy) diffimg $< --out-dir $(OUT)/diffs $(DIFF_FLAGS) -o $@

pairs = $(at)/$(if $(filter --stored-diffs,$(INDEX_FLAGS)),index,pairs).csv

# $(call model_rules,FOLD,MODEL,MULTIVIEW)
define model_rules
$(at)/$2.$3.safetensors: $(pairs) $(settings)/train/$2/$3
	$$(heavy) train $$< $$(call train,$2,$3) -o $$@
endef

# $(call prediction_rules,FOLD,MODEL,MULTIVIEW)
define prediction_rules
$(at)/$2.$3.csv: $(at)/$2.$(call trained_for,$3).safetensors $(pairs) $(settings)/predict/$3
	$$(heavy) predict -m $$< $(pairs) $$(call predict,$3) -o $$@
endef

$(foreach fold,$(FOLDS),$(foreach model,$(sort $(MODELS) $(MANIFOLD)), \
	$(foreach way,$(sort single $(filter-out voting,$(MULTIVIEW))),$(eval $(call model_rules,$(fold),$(model),$(way)))) \
	$(foreach way,$(MULTIVIEW),$(eval $(call prediction_rules,$(fold),$(model),$(way))))))

metrics := $(foreach model,$(MODELS),$(MULTIVIEW:%=$(OUT)/metrics/$(model).%.json))
$(metrics): $(OUT)/metrics/%.json: $(foreach fold,$(FOLDS),$(call at,$(fold))/%.csv) $(settings)/folds
	$(light) evaluate $(filter %.csv,$^) --report $(OUT)/reports/$*.html -o $@

$(OUT)/table.md: $(metrics) $(settings)/table
	$(light) table $(metrics) --published $(pipelines)gtos-published.csv -o $@
	@cat $@

first := $(firstword $(FOLDS))
$(OUT)/features.npz: $(call at,$(first))/$(MANIFOLD).single.safetensors $(settings)/manifold
	$(heavy) features $(call pairs,$(first)) -m $< -o $@

$(OUT)/manifold.csv: $(OUT)/features.npz
	$(heavy) embed-manifold $< --seed $(SEED) $(MANIFOLD_FLAGS) --save $(OUT)/manifold.safetensors \
		--plot $(OUT)/manifold.html -o $@

all: $(if $(MANIFOLD),$(OUT)/manifold.csv) $(OUT)/table.md
