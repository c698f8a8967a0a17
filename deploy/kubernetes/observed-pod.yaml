# Observes an agent, and pushes its journal. This meets the `restricted` Pod Security level.
# No pod has run from this file. docs/verify/fleet.md says what is tested, and which Secrets it needs.
apiVersion: v1
kind: Pod
metadata:
  name: observed-agent
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    fsGroup: 1000
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: agent
      image: registry.example.com/agent:1
      command: ["sh", "-c"]
      args:
        # The trap lets a pod that is being deleted seal its journal and push it.
        - |
          trap 'kill $!; wait $!' TERM
          verbatim record -- python3 /app/agent.py &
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
      volumeMounts:
        - { name: home, mountPath: /var/lib/verbatim }
        - { name: key, mountPath: /keys, readOnly: true }
  volumes:
    - { name: home, emptyDir: {} }
    - { name: key, secret: { secretName: recorder-key, defaultMode: 0440 } }
