# `ulib book` adds a study's other runs, as pages of results, under its chapter.
format: jb-book
root: index
parts:
  - caption: Start here
    chapters:
      - file: first_audit
      - file: be_the_attacker
      - file: planted_people
  - caption: Membership inference
    chapters:
      - file: method_ranking
      - file: vision_benchmarks
      - file: ruli_games
      - file: fooling_audits
      - file: ruli_text
      - file: text_checkpoints
  - caption: Causal fuzzing
    chapters:
      - file: causal_fuzzing
      - file: causal_inputs
  - caption: Behavior space
    chapters:
      - file: behavior_coverage
      - file: behavior_driving
  - caption: Conclusions and course
    chapters:
      - file: closing
      - file: claims
      - file: course
  - caption: Manual
    chapters:
      - file: manual/running
      - file: manual/own_model
      - file: manual/published_methods
      - file: manual/metrics
      - file: manual/few_trainings
      - file: manual/one_model
      - file: manual/planted_people
      - file: manual/tables_and_people
      - file: manual/datasets_and_classifiers
      - file: manual/language_models
      - file: manual/evidence
      - file: manual/fuzz
      - file: manual/fuzz_inputs
      - file: manual/coverage
      - file: manual/reports
      - file: manual/files
      - file: manual/gpus_and_clusters
      - file: manual/performance
      - file: manual/api
      - file: manual/architecture
  - caption: Terms and sources
    chapters:
      - file: glossary
      - file: references
