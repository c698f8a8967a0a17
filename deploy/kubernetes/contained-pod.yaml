# Contains an agent, and pushes its journal and files. This needs a namespace at the `privileged` Pod Security level.
# No pod has run from this file. docs/verify/fleet.md says what is tested, and which Secrets it needs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: contained-agent
data:
  verbatim.toml: |
    [process]
    command = ["python3", "/app/agent.py"]
    folders = [{ path = "/project", writable = true }, { path = "/app" }]
    hosts = ["api.openai.com"]
    secrets = { OPENAI_API_KEY = { env = "OPENAI_API_KEY", hosts = ["api.openai.com"] } }
---
apiVersion: v1
kind: Pod
metadata:
  name: contained-agent
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  # Only a pod with a user namespace of its own may have an unmasked /proc.
  hostUsers: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    fsGroup: 1000
  containers:
    - name: agent
      image: registry.example.com/agent:1
      command: ["sh", "-c"]
      args:
        # The trap lets a pod that is being deleted seal its journal and push it.
        - |
          trap 'kill $!; wait $!' TERM
          verbatim record --spec /spec/verbatim.toml &
          wait $!; status=$?
          verbatim push s3://evidence/agents && exit $status
      env:
        - { name: VERBATIM_HOME, value: /var/lib/verbatim }
        - { name: VERBATIM_KEY_FILE, value: /keys/key }
      envFrom:
        - secretRef: { name: storage }
        - secretRef: { name: provider }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        # The sandbox makes namespaces and mounts its own /proc, which the runtime's defaults forbid.
        procMount: Unmasked
        seccompProfile: { type: Unconfined }
        appArmorProfile: { type: Unconfined }
      volumeMounts:
        - { name: home, mountPath: /var/lib/verbatim }
        - { name: key, mountPath: /keys, readOnly: true }
        - { name: spec, mountPath: /spec, readOnly: true }
        - { name: project, mountPath: /project }
  volumes:
    - { name: home, emptyDir: {} }
    - { name: key, secret: { secretName: recorder-key, defaultMode: 0440 } }
    - { name: spec, configMap: { name: contained-agent } }
    - { name: project, emptyDir: {} }
