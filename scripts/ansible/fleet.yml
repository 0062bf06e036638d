---
# Runs one xdpbench test from every sender to its peer, all at the same moment, and builds the report.
#
#   ansible-playbook -i inventory.ini fleet.yml -e xdpbench_binary=target/dist/xdpbench
#
# Give each sender its own peer for pairs, or all the same one for many-to-one. A host that fails
# is left out, the rest go on, and the playbook's exit status says so. docs/two-hosts.md has the variables.

- name: Copy the binary
  hosts: senders:receivers
  gather_facts: false
  tasks:
    - name: Make up a secret for this run  # noqa: run-once[task]
      ansible.builtin.set_fact:
        xdpbench_random_secret: "{{ lookup('ansible.builtin.password', '/dev/null', chars=['ascii_letters'], length=32) }}"
      run_once: true
      no_log: true

    - name: Make a private folder
      ansible.builtin.tempfile:
        state: directory
        prefix: xdpbench.
        path: "{{ xdpbench_remote_tmp | default('/var/tmp') }}"
      register: xdpbench_folder

    - name: Copy xdpbench into it
      ansible.builtin.copy:
        src: "{{ xdpbench_binary | realpath }}"
        dest: "{{ xdpbench_folder.path }}/xdpbench"
        mode: "0755"

    # A file, as Ansible puts a task's environment on a command line, which ps and sudo's log show.
    - name: Copy the secret into it
      ansible.builtin.copy:
        content: "{{ xdpbench_secret | default(xdpbench_random_secret) | string }}"
        dest: "{{ xdpbench_folder.path }}/secret"
        mode: "0600"
      no_log: true

- name: Start the servers
  hosts: receivers
  gather_facts: false
  tasks:
    # It ends by itself if this playbook never comes back to stop it.
    - name: Start xdpbench serve
      ansible.builtin.shell:
        cmd: >-
          XDPBENCH_SECRET=$(cat secret) setsid ./xdpbench serve --require-guard --label {{ inventory_hostname | quote }}
          --time {{ xdpbench_timeout | default(600) }} {{ xdpbench_serve_flags | default('') }}
          </dev/null >serve.log 2>&1 & echo $! >serve.pid;
          until grep -q '^listening' serve.log; do
          kill -0 $! || { cat serve.log >&2; exit 1; }; sleep 0.1; done
        chdir: "{{ xdpbench_folder.path }}"
        creates: serve.pid

- name: Measure
  hosts: senders
  gather_facts: false
  tasks:
    - name: Agree on the moment  # noqa: run-once[task]
      ansible.builtin.set_fact:
        xdpbench_start_at: "{{ now().timestamp() | int + xdpbench_lead | default(10 + ansible_play_hosts | length) | int }}"
      run_once: true

    - name: Start the test
      ansible.builtin.command:
        cmd: >-
          sh -c 'XDPBENCH_SECRET=$(cat secret) exec "$@"' sh
          ./xdpbench {{ xdpbench_test | default('tx') }} --label {{ inventory_hostname | quote }}
          --peer {{ hostvars[peer].xdpbench_address | default(hostvars[peer].ansible_host | default(peer)) }}
          --start-at {{ xdpbench_start_at }} -o result.json
        chdir: "{{ xdpbench_folder.path }}"
        creates: result.json
      async: "{{ xdpbench_timeout | default(600) }}"
      poll: 0
      register: xdpbench_job

    - name: Gather the result, even of a test that failed
      block:
        - name: Wait for the test
          ansible.builtin.async_status:
            jid: "{{ xdpbench_job.ansible_job_id }}"
          register: xdpbench_state
          until: xdpbench_state.finished
          retries: "{{ xdpbench_timeout | default(600) | int // 2 }}"
          delay: 2
      rescue:
        - name: Remember the failure
          ansible.builtin.set_fact:
            xdpbench_failure: "{{ xdpbench_state.stderr | default(xdpbench_state.msg) }}"
      always:
        - name: Fetch the result
          ansible.builtin.fetch:
            src: "{{ xdpbench_folder.path }}/result.json"
            dest: "{{ xdpbench_results | default('results') | realpath }}/{{ inventory_hostname }}.json"
            flat: true
            fail_on_missing: false
          register: xdpbench_fetched

- name: Tidy up
  hosts: senders:receivers
  gather_facts: false
  tasks:
    - name: Stop the server and remove the folder
      ansible.builtin.shell:
        cmd: >-
          cd {{ xdpbench_folder.path | quote }} &&
          if [ -e serve.pid ] && [ /proc/"$(cat serve.pid)"/exe -ef xdpbench ]; then kill "$(cat serve.pid)"; fi;
          rm -r {{ xdpbench_folder.path | quote }}
        removes: "{{ xdpbench_folder.path }}"

- name: Report
  hosts: localhost
  gather_facts: false
  vars:
    senders: "{{ groups.senders | map('extract', hostvars) | list }}"
    files: "{{ senders | selectattr('xdpbench_fetched.dest', 'defined') | map(attribute='xdpbench_fetched.dest') | list }}"
    failed: "{{ senders | selectattr('xdpbench_failure', 'defined') | map(attribute='inventory_hostname') | list }}"
  tasks:
    - name: Build the page and the table
      ansible.builtin.command:
        argv: "{{ [xdpbench_binary | realpath, 'report'] + files + item }}"
      loop:
        - ["--html", "{{ xdpbench_results | default('results') | realpath }}/report.html"]
        - []
      register: xdpbench_report
      changed_when: item | length > 0

    - name: Show the table
      ansible.builtin.debug:
        msg: "{{ xdpbench_report.results[1].stdout_lines }}"

    - name: Name the tests that failed
      ansible.builtin.fail:
        msg: "{{ item }}: {{ hostvars[item].xdpbench_failure }}"
      loop: "{{ failed }}"
