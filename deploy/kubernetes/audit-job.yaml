# Audits every journal under a prefix, in eight shards. This meets the `restricted` Pod Security level.
# No pod has run from this file. docs/verify/fleet.md says what is tested, and which Secrets it needs.
apiVersion: batch/v1
kind: Job
metadata:
  name: audit
spec:
  completionMode: Indexed
  # This must equal the number of shards in the command.
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 2
  podFailurePolicy:
    rules:
      # A verdict is final. Only status 2, could not run, is tried again.
      - { action: FailIndex, onExitCodes: { operator: In, values: [1, 3] } }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: audit
          image: registry.example.com/verbatim:1
          command: ["sh", "-c"]
          args:
            - verbatim audit s3://evidence/agents --key /keys/fleet.pub --shard $JOB_COMPLETION_INDEX/8 --json
          env:
            - { name: VERBATIM_HOME, value: /scratch/home }
            - { name: TMPDIR, value: /scratch }
          envFrom:
            - secretRef: { name: storage }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: scratch, mountPath: /scratch }
      volumes:
        - { name: keys, configMap: { name: fleet-keys } }
        - { name: scratch, emptyDir: {} }
