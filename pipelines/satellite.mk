# Turns satellite deliveries into material maps.
# Usage: make -f satellite.mk DATA=scenes/
# The settings are listed in docs/maps.md.

OUT ?= out/satellite
ARCH ?= scene-probe
CALIBRATE ?= auto
CLOUDS ?= yes
DENSE ?= no
HEIGHTS ?= yes
MAX_CLOUD ?= 0.2
PANSHARPEN ?= no
TEST_FRACTION ?= 0.3

include $(dir $(lastword $(MAKEFILE_LIST)))common.mk

file_state = $(if $1,$(call files_state,$(call file_argument,$1)))
legend_in_data = $(shell find -L $(data) -maxdepth 1 -iname legend.csv 2> /dev/null | head -n 1)
legend := $(call option,--legend,$(or $(LEGEND),$(legend_in_data)))
legend_state := $(if $(legend),$(shell cksum < $(subst :--legend ,,:$(legend))))
geoid := $(call option,--geoid,$(GEOID))
geoid_state := $(call file_state,$(GEOID))
ortho_state := $(call files_state,$(ORTHO_FLAGS) $(CALIB_FLAGS))
model_state := $(call file_state,$(MODEL))
data_state := $(call state_of,$(data))
bands := $(call option,--bands,$(BANDS))
sharpens := $(filter yes,$(PANSHARPEN))

# `matcli plan` checks all the inputs, and writes plan.mk. That sets SCENES and each scene's variables, such as
# VIEWS.<scene> and DSM.<scene>.
plan = $(data) --max-cloud $(MAX_CLOUD) $(call option,--res,$(RES)) $(call option,--crs,$(CRS)) \
	$(foreach view,$(EXCLUDE),--exclude $(call quote,$(view))) $(foreach view,$(REF),--ref $(call quote,$(view))) \
	$(call option,-m,$(MODEL)) --calibrate $(CALIBRATE) $(if $(sharpens),--pansharpen) $(legend) $(geoid) \
	$(if $(filter --geoid%,$(ORTHO_FLAGS)),,--check-datum) $(if $(CALIB_FLAGS),--unchecked calibration) \
	$(if $(LABEL_FLAGS),--unchecked labels) $(if $(TRUTH_FLAGS),--unchecked truth)
# OUTSIDE_FILES comes from the last plan, and lists the sources of VRTs that lie outside DATA.
# This file's own checksum counts too, since another version of it may need other variables.
setting.plan = $(plan) $(data_state) $(model_state) $(call files_state,$(OUTSIDE_FILES)) \
	$(shell cksum < $(pipelines)satellite.mk)
$(OUT)/plan.mk: $(settings)/plan
	$(light) plan $(plan) -o $@
include $(OUT)/plan.mk

# Each scene's views are orthorectified onto one grid and aligned. The functions here take the scene's name.

at = $(OUT)/scenes/$1
aligned = $(VIEWS.$1:%=$(at)/aligned/%.tif)
# It takes three views to tell which one has a cloud.
clear = $(if $(and $(filter yes,$(CLOUDS)),$(word 3,$(VIEWS.$1))),$(VIEWS.$1:%=$(at)/clear/%.tif))
views = $(or $(clear),$(aligned))
with_histograms = $(if $(MODEL),$(MODEL_HISTOGRAMS),$(filter anglnet,$(ARCH)))
histograms = $(if $(with_histograms),$(at)/segments.tif $(at)/hist.npz)
with_heights = $(and $(OBJECT_HEIGHTS),$(or $(MODEL),$(and $(filter-out pixelnet,$(ARCH)),$(filter yes,$(HEIGHTS)))))
# One model needs the same bins in every scene. Where they come from the data, the other scenes copy the first one's.
first_histograms = $(call at,$(firstword $(filter-out $(TEST),$(SCENES)) $(SCENES)))/hist.npz
copied_bins = $(if $(FIXED_BINS)$(MODEL_HISTOGRAMS),,$(filter-out $(at)/hist.npz,$(first_histograms)))
anghist = $(if $(MODEL_HISTOGRAMS),$(call option,--like,$(MODEL)),$(or $(copied_bins:%=--like %),$(bands) $(HIST_FLAGS)))
crs = $(call option,--crs,$(CRS))

setting.grid = $(GRID.$1)
setting.ortho = $(STATE.VIEW.$1.$2) $(STATE.DSM.$1) $(geoid) $(geoid_state) $(ORTHO_FLAGS) $(CALIB_FLAGS) $(ortho_state)
setting.align = $(REF.$1) $(ALIGN_FLAGS)
setting.clear = $(VIEWS.$1)
setting.superpixel = $(view_names) $(SUPERPIXEL_FLAGS)
setting.bins = $(subst $(OUT)/,,$(anghist)) $(if $(MODEL_HISTOGRAMS),$(model_state),$(call files_state,$(HIST_FLAGS)))
view_names = $(subst $(OUT)/,,$(views))

# $(call copy,FROM,TO) shares the file's blocks on disk where it can. Only GNU cp has --reflink.
copy = { cp --reflink=auto $1 $2 2> /dev/null || cp $1 $2; }

# $(call orthorectify,SCENE,IMAGE) puts an image of the plan on the grid $<. Only a raw one needs heights.
orthorectify = orthorectify $(IMAGE.$2) $(if $(RAW.$2),$(if $(DSM.$1),--dsm $(DSM.$1)) $(geoid)) --like $< $(ORTHO_FLAGS)

# $(call view_rules,SCENE,VIEW,KIND,FOLDER,GRID) puts a view's MS or PAN image on a grid, and joins its parts.
define view_rules
$(PARTS.$3.$1.$2:%=$(at)/$4/%.tif): $(at)/$4/%.tif: $(at)/$5.tif $(settings)/ortho/$1/$2
	$$(if $$(CALIBRATE.$3.$1.$$*), \
		$$(call piped,$$(call orthorectify,$1,$3.$1.$$*),radiance-calib - $$(CALIB_FLAGS) -o $$@), \
		$$(light) $$(call orthorectify,$1,$3.$1.$$*) -o $$@)

ifneq ($(word 2,$(PARTS.$3.$1.$2)),)
$(at)/$4/$2.tif: $(PARTS.$3.$1.$2:%=$(at)/$4/%.tif)
	$$(light) orthorectify $$^ --like $$< -o $$@
endif
endef

# $(call sharpened_view_rules,SCENE,VIEW). The bands stay at their own resolution until they are sharpened.
define sharpened_view_rules
$(at)/coarse/grids/$2.tif: $(at)/grid.tif $(settings)/ortho/$1/$2
	$$(light) grid $$(SOURCES.MS.$1.$2) --aoi $$< $$(crs) -o $$@

$(call view_rules,$1,$2,MS,coarse,coarse/grids/$2)
$(call view_rules,$1,$2,PAN,pan,grid)
$(at)/ortho/$2.tif: $(at)/coarse/$2.tif $(at)/pan/$2.tif
	$$(light) pansharpen $$< --pan $$(word 2,$$^) -o $$@
endef

# $(call scene_rules,SCENE)
define scene_rules
$(at)/grid.tif: $(settings)/grid/$1
	$$(light) grid $(foreach view,$(VIEWS.$1),$$(SOURCES.$(if $(sharpens),PAN,MS).$1.$(view))) $(if $(sharpens),--pan) \
		$(if $(AOI.$1),--aoi $$(AOI.$1),--union) $(if $(DSM.$1),--dsm $$(DSM.$1)) $(if $(FIND_HEIGHT.$1),--find-height) \
		--res $(RES.$1) $$(crs) -o $$@

$(at)/aligned/$(REF.$1).tif: $(at)/ortho/$(REF.$1).tif $(settings)/align/$1
	$$(call script,mkdir -p $$(@D) && $$(call copy,$$<,$$(@D)/.reference) && mv $$(@D)/.reference $$@)

$(filter-out %/$(REF.$1).tif,$(aligned)): $(at)/aligned/%.tif: \
		$(at)/ortho/%.tif $(at)/ortho/$(REF.$1).tif $(settings)/align/$1
	$$(light) align $$< --ref $$(word 2,$$^) $$(if $$(filter $$*,$(ON_MAP.$1)),--keep-unmatched) $$(ALIGN_FLAGS) -o $$@

ifneq ($(clear),)
$(clear) &: $(aligned) $(settings)/clear/$1
	$$(light) mask $(aligned) --out-dir $(at)/clear
endif

$(at)/segments.tif: $(views) $(settings)/superpixel/$1
	$$(light) superpixel $(views) $$(SUPERPIXEL_FLAGS) -o $$@

$(at)/hist.npz: $(at)/segments.tif $(copied_bins) $(settings)/bins/$1
	$$(light) anghist $(views) --superpixels $$< $$(call anghist,$1) -o $$@

$(at)/labels.tif: $(at)/grid.tif $(settings)/labels/$1
	$$(light) labels $$(LABELS.$1) --like $$< $$(labels) -o $$@

$(at)/split.tif: $(at)/grid.tif $(settings)/split/$1
	$$(light) labels $$(LABELS.$1) --like $$< $$(labels) $$(hold_out) -o $$@

$(at)/truth.tif: $(at)/grid.tif $(settings)/truth/$1
	$$(light) labels $$(TRUTH.$1) --like $$< $$(legend) $$(TRUTH_FLAGS) -o $$@
endef

# What is scored. These are lists of scenes, and at most one of test_scenes, in_turn and split has any.

labelled := $(strip $(foreach scene,$(SCENES),$(if $(LABELS.$(scene)),$(scene))))
with_truth := $(strip $(foreach scene,$(SCENES),$(if $(TRUTH.$(scene)),$(scene))))
# No model is trained on these.
test_scenes := $(strip $(TEST) $(filter-out $(TEST) $(labelled),$(with_truth)))
# Without test scenes, each of several labelled scenes is held out in turn.
in_turn := $(if $(test_scenes),,$(if $(word 2,$(labelled)),$(labelled)))
# A single scene has some of its labels held out, unless it has a truth. DENSE=yes needs held-out labels even then,
# since a model that is trained on every pixel would leave none of the truth to score.
split := $(if $(test_scenes)$(in_turn),,$(filter-out $(if $(filter yes,$(DENSE)),,$(with_truth)),$(labelled)))
tested := $(or $(test_scenes),$(labelled))
held_out := $(strip $(in_turn) $(split))

# Models are trained on a SET of labels. The final model's is `all`. The models that are only scored have
# `without-SCENE`, or `split` for the labels of a single scene that are not held out.

held_out_set = $(if $(split),split,without-$1)
trained_on = $(filter-out $(TEST) $(patsubst without-%,%,$(filter without-%,$1)),$(labelled))
labels = $(legend) $(LABEL_FLAGS)
hold_out = --test $(TEST_FRACTION) --seed $(SEED)
train = --arch $(ARCH) $(bands) --seed $(SEED) $(TRAIN_FLAGS)
model_of = $(if $(filter all,$1),$(OUT)/model.safetensors,$(OUT)/held-out/$1.safetensors)
labels_of = $(call at,$2)/$(if $(filter split,$1),split,labels).tif
mask_of = $(if $(filter yes,$(DENSE)),$(OUT)/training/$1/$2-dense.tif,$(labels_of))

setting.labels = $(STATE.LABELS.$1) $(labels) $(legend_state) $(call files_state,$(LABEL_FLAGS))
setting.split = $(setting.labels) $(hold_out)
setting.truth = $(STATE.TRUTH.$1) $(legend) $(TRUTH_FLAGS) $(legend_state) $(call files_state,$(TRUTH_FLAGS))
setting.views = $(view_names) $(with_histograms) $(DENSE) $(if $(with_heights),$(DSM.$1) $(STATE.DSM.$1))
setting.train = $(trained_on) $(train) $(call files_state,$(TRAIN_FLAGS))
setting.pixelnet = $(trained_on) $(bands) $(SEED)
setting.predict = $(view_names) $(with_heights) $(PREDICT_FLAGS) $(MODEL) $(model_state) $(call files_state,$(PREDICT_FLAGS))
setting.areas = $(SCENES)
setting.held-out = $(held_out_set)
setting.evaluate = $(subst $(OUT)/,,$(scored) $(truths))

# $(call manifest,SCENE,MASK) writes a scene's training manifest, which lies two folders below OUT.
shared_cells = $1,$(subst $(OUT)/,../../,$2),../../scenes/$1/segments.tif,../../scenes/$1/hist.npz
manifest = mkdir -p $(@D) && { echo path,sample,mask,superpixels,anghist,dsm; $(foreach view,$(views), \
	echo $(subst $(OUT)/,../../,$(view)),$(shared_cells),$(if $(with_heights),$(DSM_CELL.$1));) \
	} > $@.partial && mv $@.partial $@

# $(call training_scene_rules,SET,SCENE). With DENSE=yes, pixelnet fills in the unlabelled pixels first.
define training_scene_rules
$(OUT)/training/$1/$2.csv: $(call views,$2) $(call histograms,$2) $(mask_of) $(settings)/views/$2
	@$$(call manifest,$2,$(mask_of))

$(OUT)/training/$1/$2-sparse.csv: $(call views,$2) $(labels_of) $(settings)/views/$2
	@$$(call manifest,$2,$(labels_of))

$(OUT)/training/$1/$2-dense.tif: $(OUT)/training/$1/pixelnet.safetensors
	$$(call piped,predict -m $$< $(call views,$2),labels $(labels_of) --fill - -o $$@)
endef

# $(call model_rules,SET)
define model_rules
$(OUT)/training/$1/pixelnet.safetensors: $(trained_on:%=$(OUT)/training/$1/%-sparse.csv) $(settings)/pixelnet/$1
	$$(heavy) train $$(filter %-sparse.csv,$$^) --arch pixelnet $$(bands) --seed $(SEED) -o $$@

$(model_of): $(trained_on:%=$(OUT)/training/$1/%.csv) $(settings)/train/$1
	$$(heavy) train $$(filter %.csv,$$^) $$(train) -o $$@
$(foreach scene,$(trained_on),$(eval $(call training_scene_rules,$1,$(scene))))
endef

# $(call map_rules,SCENE,FOLDER,MODEL)
define map_rules
$(OUT)/$2/$1.tif: $(if $(MODEL),,$3) $(views) $(histograms) $(settings)/predict/$1
	$$(heavy) predict -m $(if $(MODEL),$$(call file_argument,$$(MODEL)),$3) $(views) $$(PREDICT_FLAGS) \
		$(if $(with_histograms),--superpixels $(at)/segments.tif --anghist $(at)/hist.npz) \
		$(if $(with_heights),--dsm $$(DSM.$1)) --confidence $(OUT)/$2/confidence/$1.tif -o $$@
endef

$(foreach scene,$(SCENES),$(eval $(call scene_rules,$(scene))) $(foreach view,$(VIEWS.$(scene)), \
	$(eval $(call $(if $(sharpens),sharpened_view_rules,view_rules),$(scene),$(view),MS,ortho,grid))))
$(foreach scene,$(SCENES),$(eval $(call map_rules,$(scene),maps,$(call model_of,all))))
ifndef MODEL
$(foreach set,all $(foreach scene,$(held_out),$(call held_out_set,$(scene))),$(eval $(call model_rules,$(set))))
$(foreach scene,$(held_out),$(eval $(call map_rules,$(scene),held-out,$(call model_of,$(call held_out_set,$(scene))))))
# A map is made again when another model is to make it, even an older one.
$(held_out:%=$(OUT)/held-out/%.tif): $(OUT)/held-out/%.tif: $(settings)/held-out/%
endif

scored := $(tested:%=$(OUT)/$(if $(held_out),held-out,maps)/%.tif)
truth_of = $(at)/$(if $(TRUTH.$1),truth,$(if $(split),split,labels)).tif
truths := $(foreach scene,$(tested),$(call truth_of,$(scene)))
$(OUT)/metrics.json $(OUT)/report.html &: $(scored) $(truths) $(settings)/evaluate
	$(light) evaluate $(scored) $(truths:%=--truth %) --report $(OUT)/report.html -o $(OUT)/metrics.json

$(OUT)/areas.csv: $(SCENES:%=$(OUT)/maps/%.tif) $(settings)/areas
	$(light) areas $(filter %.tif,$^) -o $@

.PHONY: stack maps
stack: $(SCENES:%=$(OUT)/scenes/%/hist.npz)
maps: $(OUT)/areas.csv

ifdef MODEL
all: maps
else ifeq ($(labelled),)
all: stack
	@echo 'No scene has labels, so there is no map. Add labels.gpkg beside views/, or give MODEL=FILE.' >&2
else
all: maps $(OUT)/metrics.json $(OUT)/report.html
endif

# A recipe checks TEST, since plan.mk may be stale while this file is first read.
ifneq ($(filter-out $(labelled) $(with_truth),$(TEST))$(if $(call trained_on,all),,$(TEST)),)
$(settings)/train/all $(settings)/evaluate: FORCE
	$(error TEST must name scenes with labels or a truth, and leave a labelled one to train on; \
		the labelled scenes are: $(labelled))
endif
