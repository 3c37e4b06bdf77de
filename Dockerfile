# One image serves as the server, the scheduler and the workers, so that their releases agree.
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/probeboard \
    && /opt/probeboard/bin/pip install --no-cache-dir '/source[postgres,dask]'

FROM python:3.12-slim
COPY --from=build /opt/probeboard /opt/probeboard
RUN useradd --uid 10001 --create-home probeboard \
    && install --directory --owner probeboard /data /backups
USER probeboard
WORKDIR /home/probeboard
ENV PATH=/opt/probeboard/bin:$PATH PROBEBOARD_DATA=/data PROBEBOARD_HOST=0.0.0.0
EXPOSE 8000
CMD ["probeboard", "serve"]
