#!/usr/bin/env bash
# Installs Flink and Spark from PyPI, and Beam's job servers for them from Maven, for the long tests.
# It needs Java 17, Maven and pip, and prints the folder that it filled, so:
#   SHOWTELL_TEST_ENGINES=$(scripts/install_test_engines.sh) make test-long
set -euo pipefail
beam=2.77.0 flink=1.20.3 spark=3.5.1
cache=${SHOWTELL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/showtell}
prefix="$cache/engines-$beam-$flink-$spark"

# Makes a job server from Beam's runner library, which holds its main class. The jar is only a
# manifest that lists the libraries. Arguments: the runner, the main class, and any further jars.
job_server() {
  local runner=$1 main=$2
  shift 2
  mkdir -p "$runner"
  cat >"$runner/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>showtell</groupId><artifactId>$runner</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>org.apache.beam</groupId><artifactId>beam-runners-$runner</artifactId><version>$beam</version>
  </dependency></dependencies>
</project>
POM
  mvn --batch-mode --quiet --file "$runner/pom.xml" dependency:copy-dependencies -DoutputDirectory=lib
  printf 'Main-Class: org.apache.beam.runners.%s\nClass-Path:' "$main" >"$runner/manifest"
  printf '  %s\n' "$@" "$runner"/lib/*.jar | sed '1s/^ //' >>"$runner/manifest"
  jar --create --manifest "$runner/manifest" --file "beam-runners-$runner-job-server-$beam.jar"
}

install() {
  rm -rf "$prefix" # what an interrupted install left
  mkdir -p "$prefix"
  cd "$prefix"
  python3 -m pip install --quiet --no-deps --no-compile --target . \
    "apache-flink==$flink" "apache-flink-libraries==$flink" "pyspark==$spark"
  job_server "flink-${flink%.*}" flink.FlinkJobServerDriver
  rm pyspark/jars/guava-*.jar # too old for Beam, which brings its own
  # Beam's library does not bring Spark. A job server sends its jars to the workers with every
  # job, so the large ones that Beam never loads are left out.
  # shellcheck disable=SC2046
  job_server spark-3 spark.SparkJobServerDriver $(printf '%s\n' pyspark/jars/*.jar |
    grep -Ev 'hive|kubernetes|mllib|breeze|spire|rocksdb|mesos|parquet|orc-|derby|datanucleus|scala-compiler')
  touch .installed
}

[ -e "$prefix/.installed" ] || install >&2
echo "$prefix"
