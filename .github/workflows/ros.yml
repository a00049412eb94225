# Checked with actionlint, but not yet run.
name: ROS
on: [push, pull_request]
permissions:
  contents: read
jobs:
  colcon:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    container: ros:${{ matrix.distro }}
    env:
      PIP_BREAK_SYSTEM_PACKAGES: "1"
      ROS_AUTOMATIC_DISCOVERY_RANGE: LOCALHOST
      STREAMPHY_DATA: none
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - name: Install Python libraries, keeping the distribution's own
        run: |
          apt-get update && apt-get install --yes python3-pip
          pip install --user "numpy~=$(python3 -c 'import numpy; print(numpy.__version__)')" -r requirements.txt
      - name: Build, and test what runs on a vehicle
        run: |
          source "/opt/ros/${{ matrix.distro }}/setup.bash"
          colcon build --symlink-install
          colcon test --event-handlers console_direct+ --return-code-on-test-failure --pytest-args \
            test/{core,simulation,model,estimation,inputs,evaluation,live,nodes} \
            test/runtime/test_engine_builds.py test/datasets/table/test_{delimited,meaning}.py test/test_install.py
