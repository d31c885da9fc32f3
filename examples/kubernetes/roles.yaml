# One Deployment for each role. They share one pod spec, and a label gives each pod its role.
#
# Two versions must not share a database. Recreate keeps them apart only within one role, so
# stop all four before you change the image, as docs/how-to/kubernetes.md shows.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: spanjudge-intake
      labels: &intake {app.kubernetes.io/name: spanjudge, app.kubernetes.io/component: intake}
    spec:
      replicas: 2 # At most one for each partition of the topic.
      strategy: {type: Recreate}
      selector: {matchLabels: *intake}
      template:
        metadata: {labels: *intake}
        spec: &pod
          # Or a Service named spanjudge-http would set SPANJUDGE_HTTP_PORT to tcp://...
          enableServiceLinks: false
          automountServiceAccountToken: false
          # Keep this 25 s above the topology's runner.stop_grace, for handing work back.
          terminationGracePeriodSeconds: 30
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: topology, configMap: {name: spanjudge-topology}}
            - {name: tmp, emptyDir: {}}
          initContainers:
            # The image's Python sandbox must be writable: it is built again on another processor.
            - name: copy-cache
              image: &image registry.example.com/spanjudge:0.2.0
              command: [cp, -R, /home/spanjudge/.cache, /tmp]
              securityContext: &restricted
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          containers:
            - name: spanjudge
              image: *image
              command: [spanjudge, serve]
              envFrom:
                # SPANJUDGE_DATABASE_URL, SPANJUDGE_ADMIN_KEY, and your providers' keys.
                - secretRef: {name: spanjudge-secrets}
              env:
                - name: SPANJUDGE_ROLES
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/component']"}
                # A variable and not a flag, so that commands in `kubectl exec` get it too.
                - {name: SPANJUDGE_TOPOLOGY, value: /etc/spanjudge/topology.yaml}
                # For the Python sandbox and the themes' model.
                - {name: XDG_CACHE_HOME, value: /tmp/.cache}
              ports:
                - {name: http, containerPort: 4318}
              # Nothing answers until the database is reached and migrated. Allow an hour, since
              # a migration that is cut short starts over.
              startupProbe:
                httpGet: {path: /healthz, port: http}
                periodSeconds: 5
                failureThreshold: 720
              # This still passes while the database or Kafka is down, which a restart cannot fix.
              livenessProbe:
                httpGet: {path: /healthz, port: http}
                timeoutSeconds: 10
                failureThreshold: 6
              readinessProbe:
                httpGet: {path: /readyz, port: http}
                timeoutSeconds: 10
              resources:
                requests: {cpu: 250m, memory: 512Mi}
              securityContext: *restricted
              volumeMounts:
                - {name: topology, mountPath: /etc/spanjudge, readOnly: true}
                - {name: tmp, mountPath: /tmp}

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: spanjudge-readiness
      labels: &readiness {app.kubernetes.io/name: spanjudge, app.kubernetes.io/component: readiness}
    spec:
      replicas: 1
      strategy: {type: Recreate}
      selector: {matchLabels: *readiness}
      template:
        metadata: {labels: *readiness}
        spec: *pod

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: spanjudge-runner
      labels: &runner {app.kubernetes.io/name: spanjudge, app.kubernetes.io/component: runner}
    spec:
      replicas: 2
      strategy: {type: Recreate}
      selector: {matchLabels: *runner}
      template:
        metadata: {labels: *runner}
        spec: *pod

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: spanjudge-web
      labels: &web {app.kubernetes.io/name: spanjudge, app.kubernetes.io/component: web}
    spec:
      replicas: 2
      strategy: {type: Recreate}
      selector: {matchLabels: *web}
      template:
        metadata: {labels: *web}
        spec: *pod
