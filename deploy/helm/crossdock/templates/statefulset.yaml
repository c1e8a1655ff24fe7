{{- $isCluster := gt (int .Values.replicas) 1 }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "crossdock.name" . }}
  labels: {{- include "crossdock.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "crossdock.name" . }}-nodes
  # The first start of a cluster waits for every node.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "crossdock.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "crossdock.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A minute for the hook, and a little more than that for the broker's last fsync.
      terminationGracePeriodSeconds: 135
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "crossdock.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: crossdock
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - sh
            - -ec
            - |
              {{- if $isCluster }}
              case $POD_IP in *:*) POD_IP="[$POD_IP]" ;; esac
              export CROSSDOCK_CLUSTER__LISTEN="$POD_IP:25672"
              export CROSSDOCK_CLUSTER__NODE_ID="`expr "${POD_NAME##*-}" + 1`"
              {{- end }}
              exec crossdock serve --config /etc/crossdock/crossdock.toml
          env:
            - {name: CROSSDOCK_STORAGE__DATA_DIR, value: /var/lib/crossdock}
            - name: CROSSDOCK_ADMIN__USER
              valueFrom: {secretKeyRef: {name: {{ include "crossdock.secret" . }}, key: user}}
            - name: CROSSDOCK_ADMIN__PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "crossdock.secret" . }}, key: password}}
            {{- range $name, $port := .Values.ports }}
            - {name: CROSSDOCK_{{ upper $name }}__LISTEN, value: {{ ternary (printf "0.0.0.0:%d" (int $port)) "off" (gt (int $port) 0) | quote }}}
            {{- end }}
            {{- if $isCluster }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: CROSSDOCK_CLUSTER__PEERS, value: {{ include "crossdock.peers" . | quote }}}
            - name: CROSSDOCK_CLUSTER__SECRET
              valueFrom: {secretKeyRef: {name: {{ include "crossdock.secret" . }}, key: cluster-secret}}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            {{- range $name, $port := merge (dict) .Values.ports .Values.extraPorts }}
            {{- if $port }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
            {{- end }}
          # A node answers once it has read its data and joined. A restart would speed up neither, so it gets an hour.
          startupProbe:
            exec: {command: [rabbitmq-diagnostics, -q, ping]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 1800
          # It passes on a node that is cut off from its cluster, which only stops being ready.
          livenessProbe:
            exec: {command: [rabbitmq-diagnostics, -q, ping]}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          readinessProbe:
            exec: {command: [rabbitmq-diagnostics, -q, check_running]}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 2
          {{- if $isCluster }}
          # In a rolling upgrade, the node before this one may still be catching up.
          lifecycle:
            preStop:
              exec: {command: [rabbitmq-upgrade, -q, await_online_quorum_plus_one, --timeout, "60"]}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/crossdock}
            - {name: config, mountPath: /etc/crossdock, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ include "crossdock.name" . }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size | quote }}}
