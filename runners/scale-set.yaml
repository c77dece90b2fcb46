# Values for actions-runner-controller's gha-runner-scale-set chart. See docs/runners.md.
githubConfigUrl: https://github.com/OWNER/NAME
githubConfigSecret: driftbisect-github-app
# Jobs ask for the scale set by this name: in version_matrix.toml, cuda = ["driftbisect-gpu"].
runnerScaleSetName: driftbisect-gpu
minRunners: 0
maxRunners: 4

template:
  spec:
    automountServiceAccountToken: false
    securityContext:
      fsGroup: 1001
    tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
    containers:
      - name: runner
        image: REGISTRY/driftbisect-runner
        command: [/home/runner/run.sh]
        resources:
          requests:
            cpu: "8"
            memory: 32Gi
          limits:
            nvidia.com/gpu: 2
        volumeMounts:
          - name: cache
            mountPath: /cache
          - name: shared-memory
            mountPath: /dev/shm
    volumes:
      - name: cache
        emptyDir:
          sizeLimit: 60Gi
      # NCCL needs more than the 64 MiB that a pod gets.
      - name: shared-memory
        emptyDir:
          medium: Memory
          sizeLimit: 16Gi
